"""The type, range and meaning of the settings that agents share. Their values stand in each agent's file."""

from typing import Annotated

from pydantic import Field

from rbi.config import settings

AdamEps = Annotated[float, Field(gt=0, description="Adam's epsilon.")]
BatchSize = settings.BatchSize
BurnIn = Annotated[int, Field(ge=0, le=10_000, description="Steps that only warm up the recurrent state.")]
Discount = Annotated[float, Field(ge=0, le=1, description="The discount.")]
Double = Annotated[bool, Field(description="The online network picks the action that the target one values.")]
GradientClip = Annotated[
    float | None, Field(gt=0, description="The largest gradient norm. null: no clipping.")
]
Huber = Annotated[float | None, Field(gt=0, description="Where the loss turns linear. null: always square.")]
LearningRate = Annotated[float, Field(gt=0, description="The optimiser's learning rate.")]
LearningRateEnd = Annotated[
    float | None, Field(ge=0, description="What lr falls to, if lower. null: constant.")
]
LearningRateUpdates = Annotated[int, Field(ge=1, description="Updates over which it does.")]
Length = Annotated[int, Field(ge=1, le=10_000, description="Steps of a window that are trained on.")]
LifeCut = Annotated[bool, Field(description="A lost life ends the return, though not the episode.")]
NSteps = Annotated[int, Field(ge=1, le=1000, description="Rewards summed before bootstrapping.")]
Period = Annotated[int, Field(ge=1, description="Steps between the starts of two windows.")]
RelativePriority = Annotated[bool, Field(description="Divide each error by the size of its value.")]
Rescale = Annotated[bool, Field(description="Learn h(Q), which is about its square root.")]
RewardClip = Annotated[tuple[float, float] | None, Field(description="[min, max] of the training reward.")]
TargetUpdates = Annotated[int, Field(ge=1, description="Updates between copies to the target network.")]
Tau = Annotated[float, Field(gt=0, le=1, description="How far the targets move in each update.")]
WeightDecay = Annotated[
    float, Field(ge=0, description="Each step shrinks every parameter by this times lr, as in AdamW.")
]

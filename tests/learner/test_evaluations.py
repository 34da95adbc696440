from rbi.launch.prepare import stored_settings
from rbi.learner.evaluations import EvaluationPlan
from rbi.store.progress import Progress
from tests.support.stored import stored_run


def test_no_evaluation_is_asked_for_before_its_first_step(tmp_path):
    run = stored_run(tmp_path, "apex-cartpole", "eval.from_steps=500", "eval.every_seconds=0", players=0)
    plan = EvaluationPlan(run, stored_settings(run), Progress())
    plan.request_if_due(1, env_steps=499)
    assert plan.requested is None
    plan.request_if_due(2, env_steps=500)
    assert plan.requested == 2

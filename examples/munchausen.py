"""Munchausen RL (Vieillard et al., 2020). Set agent=examples.munchausen:ApeX, or :R2D2."""

from rbi import extend


class Settings(extend.QSettings):
    alpha: float = extend.Field(0.9, ge=0, le=1, description="The weight of the bonus tau log pi(a_t | s_t).")
    tau: float = extend.Field(0.03, gt=0, description="The temperature of pi = softmax(Q / tau).")

    def model_post_init(self, context: object) -> None:
        if self.munchausen.alpha:  # The built-in form of the same idea, which the -quick presets use.
            raise ValueError("this agent adds Munchausen's bonus itself, so it needs munchausen.alpha=0")


class Munchausen(extend.QAgent):
    settings: Settings

    def targets(self, steps: extend.Steps, online: extend.Unrolled, target: extend.Unrolled) -> extend.Tensor:
        alpha, tau = self.settings.alpha, self.settings.tau
        log_policy = (self.q_values(target.q) / tau).log_softmax(-1)
        bonus = alpha * (tau * extend.pick(log_policy, steps.action)).clamp(min=-1)
        soft_value = tau * (self.q_values(target.next_q) / tau).logsumexp(-1)
        return self.scale.to_network(steps.n_step_reward + bonus + steps.n_step_discount * soft_value)


class ApeX(Munchausen, extend.ApeX):
    class ApeXSettings(extend.ApeXSettings, Settings): ...

    settings: ApeXSettings


class R2D2(Munchausen, extend.R2D2):
    class R2D2Settings(extend.R2D2Settings, Settings): ...

    settings: R2D2Settings

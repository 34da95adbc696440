"""What other RL libraries call rbi's settings. These names are only suggested, since units often differ.

They are those of Stable-Baselines3, RL Zoo, CleanRL, RLlib, Dopamine, Tianshou and Sample Factory.
"""

import re
from collections.abc import Collection

# A name under several keys means the first of them that the agent has.
_THEIRS = {
    "agent": "algo algorithm alg agent_name run_or_experiment",
    "env.id": "env env_id env_name environment environment_name task game game_name gym_id",
    "env.kwargs": "env_kwargs env_config",
    "env.wrappers": "env_wrapper wrapper_class wrappers vec_env_wrapper",
    "env.frame_stack": "n_stack stack_size frames_stack framestack env_framestack num_stack stack_num",
    "env.action_repeat": "frame_skip frameskip env_frameskip",
    "env.max_frames": "max_episode_steps max_steps_per_episode time_limit horizon",
    "env.sticky_actions": "repeat_action_probability action_repeat_probability",
    "env.frame_size": "screen_size dim res_w res_h",
    "env.info_keys": "info_keywords",
    "python_path": "gym_packages",
    "seed": "random_seed",
    "start_from": "trained_agent resume_path load_path restore",
    "players": "num_workers num_rollout_workers num_env_runners num_actors n_workers",
    "player.envs": "n_envs num_envs num_envs_per_worker num_envs_per_env_runner training_num num_train_envs "
    "num_training_envs",
    "stop.env_steps": "n_timesteps total_timesteps timesteps timesteps_total num_timesteps total_steps "
    "train_for_env_steps training_steps num_env_steps_sampled_lifetime stop_timesteps max_steps total_frames "
    "step_per_epoch epoch_num_steps num_iterations epoch max_epoch",
    "stop.updates": "training_iteration stop_iters num_updates",
    "stop.minutes": "train_for_seconds time_total_s",
    "stop.score": "reward_threshold stop_reward episode_reward_mean episode_return_mean",
    "lr": "learning_rate",
    "actor.lr": "actor_lr policy_lr",
    "critic.lr": "critic_lr q_lr",
    "lr_updates": "anneal_lr lr_decay lr_schedule",
    "adam_eps": "adam_epsilon optimizer_eps create_optimizer.eps optimizer_kwargs.eps",
    "gradient_clip": "max_grad_norm grad_clip grad_norm_clipping",
    "gamma": "discount discount_factor",
    "n_step": "n_steps update_horizon estimation_step n_step_return_horizon nstep multi_step",
    "length": "n_steps num_steps rollout rollout_length rollout_fragment_length max_seq_len recurrence "
    "replay_sequence_length seq_len sequence_length unroll_length",
    "burn_in": "replay_burn_in burn_in_len burnin",
    "minibatch_steps": "minibatch_size sgd_minibatch_size num_minibatches num_batches_per_epoch nminibatches",
    "batch_size": "train_batch_size train_batch_size_per_learner minibatch_size",
    "epochs": "n_epochs update_epochs num_epochs num_sgd_iter repeat_per_collect ppo_epochs noptepochs",
    "ratio_clip": "clip_range clip_coef clip_param eps_clip ppo_clip_ratio cliprange",
    "entropy_bonus": "ent_coef entropy_coeff entropy_coef exploration_loss_coeff",
    "gae_lambda": "lambda lambda_ lam",
    "max_lag": "max_policy_lag",
    "target_updates": "target_update_interval target_network_frequency target_network_update_freq "
    "target_update_period target_update_freq",
    "temperature": "ent_coef alpha initial_alpha",
    "target_entropy": "autotune auto_alpha",
    "actor_period": "policy_frequency policy_delay",
    "first_deviation": "log_std_init initial_stddev",
    "tau": "polyak target_update_interval",
    "double": "double_q is_double",
    "dueling": "is_dueling",
    "atoms": "num_atoms n_atoms",
    "v_min": "vmin",
    "v_max": "vmax",
    "noise_scale": "sigma0 noisy_std",
    "noise.sigma": "noise_std exploration_noise action_noise",
    "huber": "huber_threshold",
    "reward_clip": "clip_rewards clip_reward reward_clipping",
    "life_cut": "terminal_on_life_loss episodic_life episode_life",
    "normalise_observations": "normalize norm_obs normalize_input observation_filter",
    "normalise_rewards": "norm_reward rew_norm reward_normalization normalize_returns",
    "network.mlp": "net_arch policy_kwargs fcnet_hiddens hidden_sizes encoder_mlp_layers hidden_size",
    "network.channels": "conv_filters",
    "network.features": "features_dim encoder_conv_mlp_layers",
    "network.head": "hiddens post_fcnet_hiddens head_fcnet_hiddens decoder_mlp_layers",
    "network.lstm": "lstm_hidden_size lstm_cell_size rnn_size use_lstm use_rnn",
    "network.previous_step": "lstm_use_prev_action lstm_use_prev_reward",
    "network.activation": "activation_fn fcnet_activation nonlinearity",
    "network.encoder": "features_extractor_class custom_model",
    "network.encoder_settings": "features_extractor_kwargs custom_model_config",
    "exploration.start": "exploration_initial_eps start_e initial_epsilon eps_train",
    "exploration.end": "exploration_final_eps end_e final_epsilon epsilon_train eps_train_final",
    "exploration.duration": "exploration_fraction epsilon_decay_period epsilon_timesteps",
    "replay.steps": "buffer_size replay_capacity capacity replay_buffer_size replay_size max_capacity "
    "replay_buffer_config",
    "replay.min_steps": "learning_starts min_replay_history num_steps_sampled_before_learning_starts "
    "start_timesteps warmup_steps",
    "replay.samples_per_step": "train_freq train_frequency gradient_steps update_period training_intensity "
    "update_per_step step_per_collect replay_ratio",
    "replay.priority_exponent": "prioritized_replay_alpha prioritized_replay replay_scheme alpha",
    "replay.importance_exponent": "prioritized_replay_beta prioritized_replay_beta0 beta",
    "replay.importance_exponent_end": "beta_final",
    "eval.episodes": "n_eval_episodes eval_episodes evaluation_duration evaluation_num_episodes test_num "
    "episode_per_test evaluation_steps",
    "eval.every_steps": "eval_freq eval_frequency evaluation_interval eval_interval",
    "learner.device": "device cuda no_cuda num_gpus num_gpus_per_learner gpu tf_device",
    "learner.threads": "num_threads",
    "learner.checkpoint_seconds": "save_freq checkpoint_freq checkpoint_frequency save_every_sec "
    "save_interval",
    "learner.log_updates": "log_interval summary_writing_frequency",
    "store.keep_checkpoints": "keep_checkpoints_num num_to_keep",
}
_CAUTIONS = {
    "stop.env_steps": "It counts the steps of the whole run.",
    "env.max_frames": "An Atari step is 4 frames.",
    "players": "Each is a process with player.envs environments.",
    "target_updates": "It counts updates, not steps.",
    "lr_updates": "It is the number of updates over which lr falls.",
    "batch_size": "It counts windows of steps.",
    "minibatch_steps": "It is the size of one, in steps.",
    "reward_clip": "It is a range, such as [-1, 1].",
    "exploration.start": "It needs exploration.kind=schedule.",
    "exploration.end": "It needs exploration.kind=schedule.",
    "exploration.duration": "It counts steps or updates, and needs exploration.kind=schedule.",
    "replay.samples_per_step": "It is the steps trained on for each step collected.",
    "eval.every_steps": "It counts steps.",
    "stop.minutes": "It counts minutes.",
    "learner.checkpoint_seconds": "It counts seconds.",
    "learner.device": "It is auto, cpu, cuda or cuda:N.",
}
_NO_SETTING = {
    "--run names the folder that holds all of a run, with its TensorBoard files.": "log_folder logdir "
    "log_dir tensorboard_log base_dir train_dir exp_name experiment experiment_name run_name local_dir "
    "storage_path output_dir save_dir",
    "`rbi export RUN --wandb` sends a run to Weights & Biases.": "track with_wandb wandb_project "
    "wandb_project_name wandb_entity",
    "`rbi replay RUN best --video FILE` makes a video of a stored episode.": "capture_video save_video",
    "The network follows from the observations, and network.* sets its sizes.": "policy policy_type",
    "`rbi train --serial` makes a run that repeats.": "torch_deterministic serial_mode",
    "rbi has no such setting.": "vf_coef vf_loss_coeff value_loss_coeff clip_range_vf clip_vloss "
    "vf_clip_param target_kl kl_coeff use_sde sde_sample_freq norm_adv normalize_advantage framework "
    "verbose optimize_memory_usage",
}


def our_keys(name: str) -> list[str]:
    """The keys that another library's key or flag may mean, the likeliest first."""
    for spelling in _spellings(name):
        if found := [key for key, theirs in _THEIRS.items() if spelling in theirs.split()]:
            return found
    return []


def caution(key: str) -> str:
    """How our setting may differ from theirs, after a space."""
    return f" {_CAUTIONS[key]}" if key in _CAUTIONS else ""


def in_place_of(name: str) -> str:
    """What to do, after a space, where no setting stands for theirs."""
    last = _spellings(name)[1]
    return next((f" {advice}" for advice, theirs in _NO_SETTING.items() if last in theirs.split()), "")


def respelt(name: str, keys: Collection[str]) -> list[str]:
    """Our own keys that end as `name` does, whatever its section, its case and its spelling."""
    last = _spellings(name)[1].replace("iz", "is")
    return [key for key in keys if key.rpartition(".")[2].replace("iz", "is") == last]


def _spellings(name: str) -> list[str]:
    """Theirs may lie in a section, as `DQNAgent.update_horizon` does, or be one, as `env_kwargs` is."""
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-")).lower().replace("-", "_")
    *sections, last = plain.split(".")
    if sections and sections[0] in ("env_kwargs", "env_config"):  # What follows is the environment's own.
        return [sections[0]] * 2
    return [".".join([*sections[-1:], last]), last, *(each for each in sections if "_" in each)]

"""What callbacks and scripts do to a model, as functions of the model."""

import copy
import io

import cloudpickle
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from torch import nn


class At(BaseCallback):
    """Calls a function with the model at one step."""

    def __init__(self, step, function):
        super().__init__()
        self.step, self.function = step, function

    def _on_step(self):
        if self.n_calls == self.step:
            self.function(self.model)
        return True


class AtTheEnd(BaseCallback):
    """Calls a function with the model at the end of each rollout."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.function(self.model)


def optimizer_of(model):
    return getattr(model, "critic", model.policy).optimizer


def first_weight(model):
    return optimizer_of(model).param_groups[0]["params"][-2]


def first_layers(model):
    return next(module for module in model.policy.modules() if isinstance(module, nn.Sequential))


def scale_in_place(model):
    with torch.no_grad():
        first_weight(model).mul_(0.5)


def scale_data(model):
    first_weight(model).data *= 0.5


def replace_data(model):
    first_weight(model).data = first_weight(model).data * 0.5


def through_a_vector(model):
    model.policy.load_from_vector(model.policy.parameters_to_vector() * 0.9)


def save_and_load(model):
    model.save(file := io.BytesIO())
    scale_data(model)
    file.seek(0)
    model.set_parameters(file)


def clear_the_optimizer(model):
    optimizer_of(model).state.clear()


def halve_a_moment(model):
    for state in optimizer_of(model).state.values():
        state["exp_avg"] *= 0.5


def new_optimizer(model):
    owner = getattr(model, "critic", model.policy)
    owner.optimizer = torch.optim.RMSprop(optimizer_of(model).param_groups[0]["params"], eps=1e-3)


def new_schedule(model):
    model.lr_schedule = lambda progress: 0.003 * progress


def new_discount(model):
    model.gamma = 0.5


def new_batch_size(model):
    model.batch_size = 5


def new_betas(model):
    optimizer_of(model).param_groups[0]["betas"] = (0.5, 0.9)


def new_buffer(model):
    name = "replay_buffer" if hasattr(model, "replay_buffer") else "rollout_buffer"
    if name == "replay_buffer":
        model.replay_buffer.rewards = model.replay_buffer.rewards + 1
    else:
        model.rollout_buffer.rewards[:] += 1


def act_and_copy(model):
    model.predict(model.observation_space.sample() * 0)
    assert type(first_weight(model).data) is torch.Tensor
    assert {type(weight) for weight in copy.deepcopy(model.policy).parameters()} == {nn.Parameter}


def take_a_jacobian(model):
    layers = first_layers(model)
    torch.func.jacrev(layers)(torch.ones(layers[0].in_features))


def copy_the_model(model):
    twin = copy.deepcopy(model)
    assert not {"train", "collect_rollouts"} & vars(twin).keys()
    assert b"agentctl" not in cloudpickle.dumps(model)


def narrow_the_actions(model):
    if hasattr(model.action_space, "high"):
        model.action_space.high[:] = 0.1


def freeze(model):
    first_weight(model).requires_grad_(False)


def hook_a_gradient(model):
    first_weight(model).register_hook(lambda grad: -grad)


def hook_a_layer(model):
    first_layers(model).register_forward_hook(lambda module, inputs, outputs: outputs * 0.5)


def swap_an_activation(model):
    first_layers(model)[1] = nn.LeakyReLU(0.5)


def patch_a_layer(model):
    layer = first_layers(model)[0]
    layer.forward = lambda inputs: 2 * nn.Linear.forward(layer, inputs)


def use_sgd(model):
    owner = getattr(model, "critic", model.policy)
    owner.optimizer = torch.optim.SGD(optimizer_of(model).param_groups[0]["params"])


def patch_the_buffer(model):
    is_replay = hasattr(model, "replay_buffer")
    buffer = model.replay_buffer if is_replay else model.rollout_buffer
    add, place = buffer.add, 3 if is_replay else 2

    def with_a_bonus(*step, **more):
        add(*step[:place], step[place] + np.float32(1), *step[place + 1 :], **more)

    buffer.add = with_a_bonus


FOLLOWED = [
    scale_in_place,
    scale_data,
    replace_data,
    through_a_vector,
    save_and_load,
    clear_the_optimizer,
    halve_a_moment,
    new_optimizer,
    new_schedule,
    new_discount,
    new_batch_size,
    new_betas,
    new_buffer,
    act_and_copy,
    take_a_jacobian,
    copy_the_model,
    narrow_the_actions,
    swap_an_activation,
]
LEFT_TO_SB3 = {
    freeze: "frozen weights",
    hook_a_gradient: "weights with hooks",
    hook_a_layer: "a network with hooks",
    patch_a_layer: "your own Linear.forward",
    use_sgd: "the optimizer SGD",
    patch_the_buffer: "Buffer.add",
}


def at(step, name):
    """Returns `At` with a function of this module, for `--callback`."""
    return AtTheEnd(globals()[name]) if step == "end" else At(step, globals()[name])


def add_a_bonus(model):
    model.rollout_buffer.advantages += np.arange(model.n_steps)[:, None]
    model.rollout_buffer.returns *= 2


def raise_the_entropy_bonus(model):
    model.ent_coef += 0.1

"""Finding out whether an env stacks frames, and along which axis."""

from numbers import Integral

from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage

from sb3_rainbow.buffers.codecs import codec_for
from sb3_rainbow.buffers.frames import Stacking, parts_of
from sb3_rainbow.envs.layers import has_attr, innermost, is_atari_vector_env, sb3_layers

_MIN_FRAME_BYTES = 64  # A smaller frame takes little more room than its numbers would.


def stacking_of(env: VecEnv) -> Stacking | None:
    """That of VecFrameStack, Gymnasium's FrameStackObservation or ale-py's vector env, if it is worth sharing."""
    parts = parts_of(env.observation_space)
    depth = 1
    last_axis = set()
    if is_atari_vector_env(innermost(env)):  # Which does not keep its stack_num.
        depth = innermost(env).single_observation_space.shape[0]
    elif has_attr(env, "stack_size"):
        depth = env.get_attr("stack_size", 0)[0]
    for layer in reversed(sb3_layers(env)):
        if isinstance(layer, VecFrameStack):
            stacks = vars(layer.stacked_obs).get("sub_stacked_observations", {None: layer.stacked_obs})
            depth = layer.stacked_obs.n_stack
            last_axis = {key for key, stack in stacks.items() if not stack.channels_first}
        elif isinstance(layer, VecTransposeImage) and not layer.skip:
            last_axis = {key for key in last_axis if not is_image_space(parts[key])}
    max_depth = codec_for(env.observation_space).nbytes / _MIN_FRAME_BYTES
    if not isinstance(depth, Integral) or not 1 < int(depth) <= max_depth:
        return None
    stacking = Stacking(int(depth), tuple(sorted(last_axis, key=str)))
    return stacking if stacking.fits(env.observation_space) else None

"""Which optional parts are installed, found without importing them."""

from importlib.util import find_spec

MODULES = {
    "atari": ("ale_py", "cv2"),
    "box2d": ("Box2D",),
    "contrib": ("sb3_contrib",),
    "envpool": ("envpool",),
    "frames": ("pandas",),
    "mlflow": ("mlflow", "alembic"),
    "mujoco": ("mujoco",),
    "multiagent": ("pettingzoo", "mpe2"),
    "offline": ("minari", "h5py", "PIL"),
    "onnx": ("onnx", "onnxruntime"),
    "plots": ("matplotlib",),
    "ray": ("ray",),
    "serve": ("fastapi", "jinja2", "uvicorn"),
    "tables": ("duckdb", "sb3_contrib"),
    "tensorboard": ("tensorboard",),
    "tune": ("optuna", "sklearn"),
    "video": ("imageio_ffmpeg", "pygame"),
}


def is_installed(extra: str) -> bool:
    return all(map(find_spec, MODULES[extra]))

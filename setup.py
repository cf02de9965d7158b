from pathlib import Path

from setuptools import find_packages, setup

METAWORLD = ["metaworld>=3.1,<4"]
ATARI = ["ale-py>=0.12", "opencv-python-headless"]
MINIGRID = ["minigrid>=3.0"]
# rl_zoo3 imports requests, pandas, seaborn and matplotlib without declaring them.
ZOO = ["rl_zoo3>=2.9,<3", "requests", "pandas", "seaborn", "matplotlib", "tensorboard"]
RAVENS = ["pybullet>=3.2", "opencv-python-headless", "transforms3d>=0.4.2", "six"]
ONNX = ["onnx", "onnxscript>=0.5", "onnxruntime"]
RAY = ["ray>=2.61,<3"]
REPORT = ["matplotlib", "imageio[ffmpeg]", "gymnasium[classic-control]"]  # the last draws the pendulums
CHECKS = [
    "pytest",
    "pytest-xdist",
    "hypothesis",
    "playwright",  # drives the system's Chromium, and downloads none
    "torchjd",
    "ruff",
    "mypy",
    "types-PyYAML",
    "build",
    "setuptools>=70.1",
]

setup(
    name="sb3_camrl",
    version="0.1.0",
    description="Multi-task reinforcement learning for Stable-Baselines3, built around CAMRL",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[*find_packages(include=["sb3_camrl*"]), "sb3_camrl.hyperparams"],
    package_dir={"sb3_camrl.hyperparams": "zoo/hyperparams"},
    package_data={"sb3_camrl": ["py.typed"], "sb3_camrl.hyperparams": ["*.yml"]},
    install_requires=[
        "stable-baselines3>=2.9,<3",
        "sb3-contrib>=2.9,<3",
        "torch>=2.8",
        "gymnasium>=1.1.1",  # 1.1.0 refuses to make Meta-World's envs
        "numpy>=2",
        "scipy>=1.15",
        "cloudpickle",
        "pyyaml",
        "rich>=14.1",  # which can nest live displays
        "tqdm",
    ],
    extras_require={
        "metaworld": METAWORLD,
        "minigrid": MINIGRID,
        "atari": ATARI,
        "fast": ["envpool>=1.2.5,<1.3"],  # the ports that suites/ lists as differing are those of this release
        "onnx": ONNX,
        "ravens": RAVENS,
        "ray": RAY,
        "report": REPORT,
        "zoo": ZOO,
        "dev": METAWORLD + MINIGRID + ATARI + ONNX + RAY + REPORT + ZOO + CHECKS,
    },
    entry_points={"console_scripts": ["sb3-camrl = sb3_camrl.cli.main:main"]},
)

import platform
import runpy
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup

METAWORLD = ["metaworld>=3.1,<4"]
ATARI = ["ale-py>=0.12", "opencv-python-headless"]
MINIGRID = ["minigrid>=3.0"]
# rl_zoo3 imports requests, pandas, seaborn and matplotlib without declaring them.
ZOO = ["rl_zoo3>=2.9,<3", "requests", "pandas", "seaborn", "matplotlib", "tensorboard"]
RAVENS = ["pybullet>=3.2", "opencv-python-headless", "transforms3d>=0.4.2", "six"]
ONNX = ["onnx", "onnxscript>=0.5", "onnxruntime"]
MINARI = ["minari[hdf5]>=0.5", "pillow"]  # minari imports pillow without declaring it
RAY = ["ray>=2.61,<3"]
REPORT = ["matplotlib", "imageio[ffmpeg]", "gymnasium[classic-control]"]  # the last draws the pendulums
DOCS = ["sphinx>=8", "myst-parser", "furo", "latex2mathml"]
CHECKS = [
    "pytest",
    "pytest-xdist",
    "hypothesis",
    "playwright",  # drives the system's Chromium, and downloads none
    "torchjd",
    "dm_control",  # against which envpool's port is checked
    "ruff",
    "mypy",
    "types-PyYAML",
    "build",
    "setuptools>=70.1",
]

# One build for each level of vector instructions that torch may report. Without a compiler, torch does their work.
X86 = {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma", "-mprefer-vector-width=512"]}
KERNELS = [
    Extension(
        f"sb3_camrl.training.stacked._kernel_{level}",
        ["sb3_camrl/training/stacked/kernel.c"],
        extra_compile_args=["-O3", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-fopenmp", *flags],
        extra_link_args=["-fopenmp"],
        py_limited_api=True,  # they use nothing of Python's
        optional=True,
    )
    for level, flags in (X86 if (sys.platform, platform.machine()) == ("linux", "x86_64") else {}).items()
]

setup(
    name="sb3_camrl",
    version=runpy.run_path(str(Path(__file__).with_name("sb3_camrl") / "version.py"))["__version__"],
    description="Multi-task reinforcement learning for Stable-Baselines3, built around CAMRL",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[*find_packages(include=["sb3_camrl*"]), "sb3_camrl.hyperparams"],
    package_dir={"sb3_camrl.hyperparams": "zoo/hyperparams"},
    package_data={"sb3_camrl": ["py.typed"], "sb3_camrl.hyperparams": ["*.yml"]},
    ext_modules=KERNELS,
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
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
        "docs": DOCS,
        "fast": ["envpool>=1.2.5,<1.3"],  # the ports that suites/ lists as differing are those of this release
        "minari": MINARI,
        "onnx": ONNX,
        "ravens": RAVENS,
        "ray": RAY,
        "report": REPORT,
        "zoo": ZOO,
        "dev": METAWORLD + MINIGRID + ATARI + MINARI + ONNX + RAY + REPORT + ZOO + CHECKS,
    },
    entry_points={"console_scripts": ["sb3-camrl = sb3_camrl.cli.main:main"]},
)

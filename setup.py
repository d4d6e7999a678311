import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "mia/version.py").read_text(encoding="utf-8"))[0]
BACKBONES = ["transformers>=5,<6", "tokenizers>=0.22", "sentencepiece>=0.2", "protobuf>=4", "timm>=1.0,<2"]

setup(
    name="mia-vl",
    version=VERSION,
    description="Mutual Iterative Attention for image captioning and visual question answering",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["mia", "mia.*"]),
    package_data={"mia": ["py.typed", "ready/**/*", "**/*.toml", "**/*.html", "**/*.css", "**/*.txt"]},
    entry_points={"console_scripts": ["mia = mia.cli:main"]},
    install_requires=[
        "accelerate>=1.0,<2",
        "chardet>=7.8,<8",
        "cloudpickle>=3.0,<4",
        "filelock>=3.12",
        'gensim>=4.3.3,<5; python_version < "3.14"',  # it has no wheel for 3.14
        "huggingface_hub>=0.34",
        "jinja2>=3.1,<4",
        "matplotlib>=3.8,<4",
        "nltk>=3.9,<4",
        "numpy>=1.26,<3",
        "pillow>=11.3",
        "platformdirs>=4,<5",
        "psutil>=5.9",
        "pycocotools>=2.0.8,<3",
        "pydantic>=2.7,<3",
        "regex>=2023.6",
        "safetensors>=0.8,<1",
        "scipy>=1.11,<2",
        "snowballstemmer>=2.2,<3",  # version 3 stems English otherwise than METEOR does
        "torch>=2.6,<3",
        "torchvision>=0.21,<1",
        "tqdm>=4.66,<5",
    ],
    extras_require={
        "allennlp": ["allennlp-light>=1.0,<2", "ai2-tango>=1.3,<2"],
        "app": ["gradio>=6.34,<7", *BACKBONES],
        "backbones": BACKBONES,
        "curves": ["tensorboard>=2.16,<3"],
        "export": ["onnx>=1.17,<2", "onnxruntime>=1.20,<2", "onnxscript>=0.2,<1"],
        "graphs": ["spacy>=3.8,<3.9"],
        "hdf5": ["h5py>=3.10,<4"],
        "official": ["pycocoevalcap>=1.2,<2"],
        "pretrained": ["peft>=0.22,<1", "transformers>=5.27,<6", *BACKBONES[1:]],
        "tables": ["openpyxl>=3.1,<4", "pyarrow>=15"],
        "dev": [
            "build",
            "datasets",
            "hypothesis",
            "import-linter",
            "mkdocs>=1.6,<2",
            "mypy",
            "pandas",
            "playwright",
            "pytest",
            "pytest-xdist>=3.8",
            "ruff",
        ],
    },
)

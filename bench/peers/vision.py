"""Image models in PyTorch and ONNX Runtime, on one thread, behind transformers' image processors.

python vision.py time | export SOURCE FILE | write-clip FOLDER
"""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import sklearn
import torch
import transformers as tf
from answering import answer_calls, median_seconds
from PIL import Image
from transformers.image_utils import load_image

PHOTO = (Path(sklearn.__file__).parent / "datasets" / "images" / "china.jpg").read_bytes()
TINY_CLIP = Path(__file__).parents[2] / "tests" / "fixtures" / "images" / "clip"


class Network(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Gives what is tensord's first output."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.model = getattr(
            tf, tf.AutoConfig.from_pretrained(source).architectures[0]
        ).from_pretrained(source)
        self.processor = tf.AutoImageProcessor.from_pretrained(source)
        self.eval()

    def prepare(self) -> Any:
        image = load_image(Image.open(io.BytesIO(PHOTO)))
        return self.processor(image, return_tensors="pt").pixel_values

    def forward(self, pixels: torch.Tensor) -> Any:
        if hasattr(self.model, "get_image_features"):
            return torch.nn.functional.normalize(
                self.model.get_image_features(pixels).pooler_output
            )
        output = self.model(pixels)
        return output.logits if "logits" in output else output.pooler_output


class Engines:
    def load(self, source: str, export: str) -> tuple[list[str], bytes]:
        """Gives the engines' names, and the photo."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(export, options, ["CPUExecutionProvider"])
        self.network = Network(source)
        self.engines: dict[str, Callable[[Any], Any]] = {
            f"PyTorch {torch.__version__.partition('+')[0]}": lambda x: self.network(x).numpy(),
            f"ONNX Runtime {onnxruntime.__version__}": lambda x: session.run(
                None, {"pixels": x.numpy()}
            )[0],
        }
        return list(self.engines), PHOTO

    def answer(self, engine: str) -> Any:
        with torch.inference_mode():
            return self.engines[engine](self.network.prepare())

    def seconds(self, engine: str) -> float:
        return median_seconds(lambda: self.answer(engine), 1)


def export(source: str, target: str) -> None:
    """For the photo's own size, with which ONNX Runtime folds the most."""
    network = Network(source)
    program = torch.onnx.export(
        network, (network.prepare(),), input_names=["pixels"], verbose=False
    )
    assert program
    program.save(target, external_data=False)


def write_clip(folder: str) -> None:
    """transformers' defaults are the shape of ViT-B/32."""
    torch.manual_seed(0)
    tf.CLIPModel(tf.CLIPConfig(text_config={"num_hidden_layers": 1})).save_pretrained(folder)
    tf.CLIPImageProcessor().save_pretrained(folder)
    tf.AutoTokenizer.from_pretrained(TINY_CLIP).save_pretrained(folder)


def time() -> None:
    torch.set_num_threads(1)
    answer_calls(Engines())


COMMANDS: dict[str, Callable[..., None]] = {
    "time": time,
    "export": export,
    "write-clip": write_clip,
}
if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])

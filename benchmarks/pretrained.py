"""Import pretrained models through `torch.export`, and check each against PyTorch in f32.

    python benchmarks/pretrained.py [NAME...]

It needs the `frameworks` extra, and downloads about 2 GB from Hugging Face. It exits with 1 if a
relative L2 error is 1e-4 or more, or if in f16 `explain` misses flan-t5-small's first overflow or
`mixed` does not repair it.
"""

import sys
import time
from functools import partial

import torch
import transformers
from harness import machine, print_table
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import tensorsh as ts

MOST_ERROR = 1e-4
SMOLLM2, FLAN_T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
TEXT = "A model that is trained in one float format may overflow when it is run in another. "

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def pretrained(kind, name):
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def tokens(name, count):
    encoded = transformers.AutoTokenizer.from_pretrained(name)(TEXT * 16, return_tensors="pt")
    return encoded.input_ids[:, :count].contiguous()


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, width // inputs, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        halving = nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*halving * (width > inputs))

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


class ResNet18(nn.Module):
    """With timm's names for the weights."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def resnet18():
    module = ResNet18().eval()
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return module, {"x": noise(1, 3, 224, 224)}


def language_model(name):
    module = pretrained("AutoModelForCausalLM", name)
    module.config.use_cache = False
    return module, {"input_ids": tokens(name, 128)}


class DecodingStep(nn.Module):
    """`torch.export` takes no cache object, so the keys and values are given as tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, keys, values):
        cache = transformers.DynamicCache(zip(keys, values, strict=True))
        return self.model(input_ids, past_key_values=cache, use_cache=True).logits


def decoding_step():
    """SmolLM2's next token after a prompt of 128."""
    module, ids = pretrained("AutoModelForCausalLM", SMOLLM2), tokens(SMOLLM2, 129)
    with torch.no_grad():
        layers = module(ids[:, :-1]).past_key_values.layers
    cache = {name: torch.stack([getattr(x, name) for x in layers]) for name in ("keys", "values")}
    return DecodingStep(module), {"input_ids": ids[:, -1:].clone(), **cache}


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ids = tokens(name, 128)
    masks = {"attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    return pretrained("AutoModel", name), {"input_ids": ids, **masks}


def vit():
    module = pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224")
    return module, {"pixel_values": noise(1, 3, 224, 224)}


def whisper_encoder():
    module = pretrained("WhisperModel", "openai/whisper-tiny").encoder
    return module, {"input_features": noise(1, 80, 3000)}


def flan_t5():
    module = pretrained("T5ForConditionalGeneration", FLAN_T5)
    module.config.use_cache = module.decoder.config.use_cache = False
    ids = tokens(FLAN_T5, 32)
    return module, {"input_ids": ids, "decoder_input_ids": nn.functional.pad(ids[:, :7], (1, 0))}


MODELS = {
    "SmolLM2-135M": lambda: language_model(SMOLLM2),
    "gpt2": lambda: language_model("openai-community/gpt2"),
    "resnet18": resnet18,
    "vit-base": vit,
    "whisper-tiny": whisper_encoder,
    "MiniLM": minilm,
    "flan-t5-small": flan_t5,
}


def first(result):
    return result if hasattr(result, "shape") else result[0]


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def first_overflow(module, inputs):
    """The first module whose result in PyTorch's f32 run is too large for f16."""
    found = []

    def note(name, _module, _inputs, result):
        if first(result).abs().max() > ts.f16.max:
            found.append(name)

    for name, part in module.named_modules():
        part.register_forward_hook(partial(note, name))
    module(**inputs)
    return found[0]


def repairs(module, inputs, m):
    explanation, seconds = timed(ts.explain, m.astype(ts.f16), **inputs)
    print(f"\nIn f16, `explain` blames {explanation.culprit} ({seconds:.0f} s).")
    fixed, seconds = timed(ts.mixed, m, ts.f16, **inputs, rel_l2=0.01)
    print(f"\n{fixed}\n`mixed` took {seconds:.0f} s.", flush=True)
    return fixed.met and explanation.culprit == first_overflow(module, inputs)


def main(names):
    rows, passed = [], True
    for name in names or MODELS:
        module, inputs = MODELS[name]()
        m, seconds = timed(ts.model, module, **inputs)
        with torch.no_grad():
            error = ts.compare(first(m(**inputs)), first(module(**inputs))).rel_l2
        rows.append((name, len(m.nodes), f"{seconds:.1f}", f"{error:.1e}"))
        passed &= error < MOST_ERROR and (name != "flan-t5-small" or repairs(module, inputs, m))
    print_table(machine(), ("Model", "Nodes", "Import (s)", "Relative L2"), rows)
    return not passed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

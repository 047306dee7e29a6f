"""What tools/compare.py times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    shape: str
    type: str
    more: tuple[str, ...] = ()  # Further flags of ntx-synth.


@dataclass(frozen=True)
class Offload:
    """A model in less VRAM than it takes. llama.cpp tries this placement first, and gives way until it fits."""

    vram_gib: int  # The rest of the card is held.
    threads: int
    gpu_layers: int = 0  # For a dense model.
    cpu_moe_layers: int = 0  # For a mixture of experts.
    cache_mib: int = 0  # If there is any, the expert cache is timed too.


@dataclass(frozen=True)
class Workload:
    name: str
    model: Model
    prompt: int = 0
    decode: int = 0  # If there are any, only these tokens are timed.
    offload: Offload | None = None


def resident(name: str, model: Model) -> list[Workload]:
    return [Workload(f"{name}-decode", model, decode=128), Workload(f"{name}-prompt-512", model, prompt=512)]


def mixture(name: str, model: Model, gib: int, cpu_moe_layers: tuple[int, int], cache_mib: int) -> list[Workload]:
    """The layers are those for decode and for prefill, whose large batches need room."""
    decode = Offload(gib, threads=8, cpu_moe_layers=cpu_moe_layers[0], cache_mib=cache_mib)
    prefill = Offload(gib, threads=8, cpu_moe_layers=cpu_moe_layers[1])
    return [
        *resident(name, model),
        Workload(f"{name}-{gib}g-decode", model, decode=128, offload=decode),
        Workload(f"{name}-{gib}g-prompt-8192", model, prompt=8192, offload=prefill),
    ]


def dense(name: str, model: Model, gib: int, gpu_layers: tuple[int, int]) -> list[Workload]:
    """The layers are those for decode and for prefill."""
    decode, prefill = (Offload(gib, threads=16, gpu_layers=layers) for layers in gpu_layers)
    return [
        Workload(f"{name}-{gib}g-decode", model, decode=16, offload=decode),
        Workload(f"{name}-{gib}g-prompt-2048", model, prompt=2048, offload=prefill),
    ]


LLAMA_8B = Model("8b", "Q4_K_M")
LLAMA_70B = Model("70b", "Q4_K_M")
QWEN_27B = Model("27b", "Q4_K_M")
GEMMA_31B = Model("31b", "Q4_K_M")

WORKLOADS = [
    *resident("8b", LLAMA_8B),
    Workload("8b-decode-8192", LLAMA_8B, prompt=8192, decode=128),
    Workload("8b-prompt-8", LLAMA_8B, prompt=8),
    Workload("8b-prompt-32", LLAMA_8B, prompt=32),
    Workload("8b-q8-decode", Model("8b", "Q8_0"), decode=128),
    *resident("8b-f16", Model("8b", "F16")),
    Workload("70b-decode", LLAMA_70B, decode=32),
    *dense("70b", LLAMA_70B, 24, (46, 43)),
    *resident("27b", QWEN_27B),
    *dense("27b", QWEN_27B, 8, (29, 23)),
    *resident("31b", GEMMA_31B),
    *dense("31b", GEMMA_31B, 8, (22, 16)),
    *resident("mixtral", Model("mixtral-8x7b", "Q4_K_M")),
    *mixture("qwen3-moe", Model("qwen3-30b-a3b", "Q4_K_M", ("--skewed-routers",)), 8, (33, 36), 5800),
    *mixture("35b-a3b", Model("35b-a3b", "UD-Q4_K_M"), 8, (31, 34), 4700),
    *mixture("26b-a4b", Model("26b-a4b", "UD-Q4_K_M"), 8, (20, 23), 4600),
    *mixture("flash-next", Model("flash-next", "GSQ-IQ3_XXS", ("--ngram-rows", "100000")), 24, (28, 31), 17500),
    *mixture("gpt-oss-120b", Model("gpt-oss-120b", "MXFP4_MOE"), 24, (24, 27), 21000),
    # In UD-Q4_K_M, 128 GiB of RAM would not hold both its file and a pinned copy.
    *mixture("122b-a10b", Model("122b-a10b", "GSQ-IQ3_XXS"), 24, (27, 29), 17800),
]

"""ntx from outside the checkout: installed, as a subproject, and specialised. These compile for minutes."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from gguf_files import rewritten
from programs import execute

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.skipif(not os.environ.get("NTX_TEST_PACKAGE"), reason="NTX_TEST_PACKAGE is not set")

PROMPT = "The capital of France is"
GREEDY = ["-p", "hello", "-n", 8, "--temp", 0, "--device", "cpu"]
JOBS = f"-j{len(os.sched_getaffinity(0))}"


def output(*command, **options):
    return execute(*command, **options).stdout.decode()


def build(folder, *targets):
    # Ninja reports a compiler's errors on stdout.
    execute("sh", "-c", 'ninja "$@" >&2', "ninja", "-C", folder, JOBS, *targets)


def compiled_formats(folder, device):
    return set(re.findall(rf"kernels/{device}/(b?f\d\d|i?q\d\w+)\.c", output("ninja", "-C", folder, "-t", "commands")))


def defines_curved4_kernels(unit):
    return "ntx::cuda_kernel<Curved4>()" in output("nm", "--demangle", "--defined-only", unit)


def require_cuda(ntx):
    if "built_with_cuda = true" not in (ntx.folder.parent / "include/ntx/config.hpp").read_text():
        pytest.skip("ntx was built without CUDA")


@pytest.fixture(scope="module")
def installed(ntx, tmp_path_factory):
    """Gives what pkg-config says of a copy that `meson install` made."""
    folder = tmp_path_factory.mktemp("installed")
    execute("meson", "install", "-C", ntx.folder.parent, "--no-rebuild", "--destdir", folder)
    [package] = folder.rglob("ntx.pc")
    variables = os.environ | {"PKG_CONFIG_PATH": str(package.parent), "PKG_CONFIG_SYSROOT_DIR": str(folder)}
    yield lambda *query: shlex.split(output("pkg-config", *query, env=variables))
    shutil.rmtree(folder)


def test_a_program_builds_with_gxx_alone(ntx, installed, smollm, tmp_path):
    source = shutil.copy(ROOT / "examples/generate.cpp", tmp_path)
    flags = installed("--cflags", "--libs", "ntx")
    execute("g++", "-std=c++20", source, *flags, "-o", "generate", cwd=tmp_path)
    assert b"ntx needs C++20" in execute("g++", "-std=c++17", "-E", source, *flags, status=1).stderr
    assert output(tmp_path / "generate", smollm("Q8_0")) == ntx.greedy(smollm("Q8_0"), PROMPT, 32)["text"] + "\n"


def test_a_format_compiles_against_the_installed_headers(ntx, installed, tmp_path):
    require_cuda(ntx)
    shutil.copytree(ROOT / "examples/custom_format", tmp_path, dirs_exist_ok=True)
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    flags = ["-std=c++20", "-O3", "-arch=sm_86", *installed("--cflags-only-I", "ntx")]
    execute(nvcc, *flags, "-c", "curved4.cu", cwd=tmp_path)
    assert defines_curved4_kernels(tmp_path / "curved4.o")


def test_the_c_example_builds_with_gcc(installed, smollm, tmp_path):
    source = shutil.copy(ROOT / "examples/c/generate.c", tmp_path)
    execute("gcc", source, *installed("--cflags", "--libs", "ntx-c"), "-o", "generate", cwd=tmp_path)
    folders = ":".join(flag.removeprefix("-L") for flag in installed("--libs-only-L", "ntx-c"))
    assert "Paris" in output(
        tmp_path / "generate", smollm("Q8_0"), PROMPT, env=os.environ | {"LD_LIBRARY_PATH": folders}
    )


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A git repository that has the working tree, committed or not."""
    origin = tmp_path_factory.mktemp("origin")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false", "-C", origin]
    execute(*git, "init", "--initial-branch=main")
    # What only this checkout ignores can be gigabytes of models.
    if (excluded := ROOT / ".git/info/exclude").exists():
        (origin / ".git/info").mkdir(exist_ok=True)
        shutil.copy(excluded, origin / ".git/info")
    execute(*git, "--work-tree", ROOT, "add", "--all")
    execute(*git, "commit", "--message=ntx")
    return origin


def test_pip_installs_the_package_and_the_tools(ntx, origin, smollm, tmp_path):
    # With the Meson, the flags and the relative paths of the main build, ccache has every unit already.
    options = json.loads(output("meson", "introspect", "--buildoptions", ntx.folder.parent))
    same = [
        f"-Csetup-args=-D{one['name']}={one['value']}"
        for one in options
        if one["name"] in ("werror", "cuda", "b_ndebug")
    ]
    variables = {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path), "MESON": shutil.which("meson")}
    variables = os.environ | variables | {"PYTHONPATH": ""}
    programs = tmp_path / "venv/bin"
    execute("/usr/bin/python3", "-m", "venv", programs.parent)
    execute(programs / "pip", "install", "pip>=23.1")  # For -C.
    install = ["install", f"git+{origin.as_uri()}", "pydantic", *same, f"-Ccompile-args={JOBS}"]
    execute(programs / "pip", *install, env=variables)

    model = smollm("Q8_0")
    lines = output(programs / "python", ROOT / "examples/python/reviews.py", model, cwd=tmp_path, env=variables)
    assert lines.startswith(output(programs / "ntx-run", "-m", model, "-p", PROMPT, "-n", 8, "--temp", 0).rstrip("\n"))
    assert "Paris" in lines
    assert output(programs / "ntx-serve", "--version") == output(ntx.path("run"), "--version")
    [package] = programs.parent.glob("lib/*/site-packages/ntx")
    sources = {file.name for file in (ROOT / "tools/python/ntx").iterdir() if file.is_file()}
    assert {file.name for file in package.iterdir() if file.is_file()} == sources | {"libntx-c.so.1"}


@pytest.fixture(scope="module")
def consumer(origin, tmp_path_factory):
    """A project that takes ntx from a git URL."""
    folder = tmp_path_factory.mktemp("consumer")
    shutil.copy(ROOT / "tests/tools/consumer/meson.build", folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "subprojects").mkdir()
    (folder / "subprojects/ntx.wrap").write_text(f"[wrap-git]\nurl = {origin.as_uri()}\nrevision = main\n")
    execute("meson", "setup", "build", cwd=folder)
    build(folder / "build")
    return folder


def test_a_subproject_builds_only_the_library(ntx, consumer, smollm):
    expected = ntx.json("run", "-m", smollm("Q8_0"), "-p", PROMPT, "-n", 16, "--temp", 0, "--device", "cpu")["text"]
    assert output(consumer / "build/batch", smollm("Q8_0"), PROMPT) == f"[0] {PROMPT}{expected}\n"
    assert compiled_formats(consumer / "build", "cpu") == {"f32", "q8_0"}
    commands = output("ninja", "-C", consumer / "build", "-t", "commands").splitlines()
    own = [command for command in commands if " -c ../subprojects/ntx/" in command]
    assert own
    assert all(" -c ../subprojects/ntx/kernels/" in command and " -O2 " in command for command in own)


def test_a_subproject_lends_its_nvcc_command(ntx, consumer):
    require_cuda(ntx)
    execute("meson", "setup", "gpu", "-Dntx:cuda=enabled", cwd=consumer)
    build(consumer / "gpu", "curved4.o")
    assert defines_curved4_kernels(consumer / "gpu/curved4.o")


def test_a_c_project_gets_an_optimised_library(consumer, tmp_path):
    shutil.copytree(consumer / "subprojects", tmp_path / "subprojects")
    with (tmp_path / "subprojects/ntx.wrap").open("a") as wrap:
        wrap.write("[provide]\ndependency_names = ntx, ntx-c\n")
    (tmp_path / "meson.build").write_text("project('mine', 'c')\ndependency('ntx-c')\n")
    execute("meson", "setup", "build", "-Dntx:cuda=disabled", "--force-fallback-for=ntx", cwd=tmp_path)
    commands = output("ninja", "-C", tmp_path / "build", "-t", "commands").splitlines()
    (command,) = [command for command in commands if command.endswith("c_api/functions.cpp")]
    assert {"-O2", "-std=c++20"} <= set(command.split())


@pytest.fixture(scope="module")
def specialised(consumer):
    """ntx-run for Q8_0, Streaming and Pread. Taking it from the subproject spares a second build of the library."""
    execute("meson", "configure", consumer / "build", "-Dntx:tools=true", "-Dntx:http=disabled")
    build(consumer / "build", "subprojects/ntx/tools/ntx-run")
    return consumer / "build/subprojects/ntx/tools/ntx-run"


def tiny(ntx, folder, kind):
    ntx.json("synth", "tiny", "--type", kind, "-o", folder / "tiny.gguf")
    return folder / "tiny.gguf"


def linked_parts(binary):
    symbols = output("nm", "--demangle", binary)
    patterns = {
        "cpu": r"cpu_kernel<ntx::quant::(\w+)>",
        "cuda": r"cuda_kernel<ntx::quant::(\w+)>",
        "formats": r"ntx::quant::(B?F\d\d|I?Q\d_\w+|MXFP4)\b",
        "policies": r"ntx::tier::(Adaptive|Resident|Streaming|Auto)\b",
        "backends": r"ntx::io::(Pread|Mmap|Uring|CuFile|Nvme|Auto)\b",
        "drivers": r"(io_uring|cufile::|detail::nvme::Reader)",
    }
    return {name: set(re.findall(pattern, symbols)) for name, pattern in patterns.items()}


def test_a_specialised_binary_holds_only_its_own_policies(ntx, specialised, tmp_path):
    assert linked_parts(specialised) == {
        "cpu": {"F32", "Q8_0"},
        "cuda": set(),
        "formats": {"F32", "Q8_0"},
        "policies": {"Streaming", "Adaptive"},  # Measuring layers places them with Adaptive.
        "backends": {"Pread"},
        "drivers": set(),
    }
    # The same search finds the others where they are.
    general = linked_parts(ntx.path("run"))
    assert len(general["cpu"]) == len(general["formats"]) == 23
    assert {"Adaptive", "Auto"} <= general["policies"]
    assert {"Pread", "Mmap", "Nvme", "Auto"} <= general["backends"]
    assert {"cufile::", "detail::nvme::Reader"} <= general["drivers"]

    model = tiny(ntx, tmp_path, "Q8_0")
    result = execute(specialised, "-m", model, *GREEDY, "--tier", "streaming", "--io", "auto")
    assert result.stdout.decode() == ntx.json("run", "-m", model, *GREEDY)["text"]
    assert b"reads   pread" in result.stderr


def test_the_linker_leaves_out_formats_that_an_engine_does_not_name(ntx):
    parts = linked_parts(ntx.folder.parent / "examples/custom_policies/custom-policies")
    assert parts["cpu"] == parts["formats"] == {"F32", "Q8_0"}
    assert parts["cuda"] in (parts["formats"], set())


def test_a_specialised_binary_names_the_option_that_it_needs(ntx, specialised, tmp_path):
    def refusal(*flags, status):
        return execute(specialised, *flags, *GREEDY, status=status).stderr.decode()

    model = tiny(ntx, tmp_path, "Q4_K_M")
    wanted = f"{model}: has tensors in Q4_K, Q6_K, which this build leaves out; build with -Dquant=Q8_0,Q4_K,Q6_K\n"
    assert refusal("-m", model, status=1).endswith(wanted)
    assert "has only pread; for nvme-gpu, build with -Dio=nvme\n" in refusal("-m", model, "--io", "nvme-gpu", status=2)
    assert "build with -Dtier=resident" in refusal("-m", model, "--tier", "resident", status=2)

    execute("meson", "setup", tmp_path / "more", ROOT, "-Dcuda=disabled", "-Dtools=false", wanted.split()[-1])
    assert compiled_formats(tmp_path / "more", "cpu") >= {"q8_0", "q4_k", "q6_k"}


def test_a_format_that_no_option_adds(ntx, specialised, tmp_path):
    def retype(tensors):
        tensors["blk.0.attn_q.weight"] = (np.zeros((256, 50), np.uint8), "IQ1_S")

    model = rewritten(tiny(ntx, tmp_path, "F16"), tmp_path / "iq1.gguf", edit=retype)
    message = execute(specialised, "-m", model, *GREEDY, status=1).stderr.decode()
    assert "its format, IQ1_S, is not supported, and no option adds it" in message


@pytest.mark.parametrize(
    ("name", "backend", "architectures"),
    [("cpu", "Mmap", set()), ("rtx3090-48g", "Pread", {"86"}), ("small-card-nvme", "Uring", {"86", "89"})],
)
def test_a_ready_configuration_sets_up(ntx, tmp_path, name, backend, architectures):
    if architectures:
        require_cuda(ntx)
    execute("meson", "setup", tmp_path, ROOT, "--native-file", ROOT / f"tools/specialised/{name}.ini")
    formats = {"f32", "f16", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k"}
    assert compiled_formats(tmp_path, "cpu") == formats
    assert compiled_formats(tmp_path, "cuda") == (formats if architectures else set())
    commands = output("ninja", "-C", tmp_path, "-t", "commands")
    assert set(re.findall(r"code=sm_(\d+)", commands)) == architectures
    assert re.findall(r" -o ((?:tools|tests|examples)/[\w-]+) ", commands) == ["tools/ntx-run"]
    assert f"DefaultIo = io::{backend};" in (tmp_path / "include/ntx/defaults.hpp").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-Dquant=q8_0,Q9"], '"Q9" is not a type of file; choose from ALL, Q3_K_M'),
        (["-Dtier=fast"], '"adaptive", "resident", "streaming"'),
        (["-Dio=fast"], '"pread", "mmap", "uring"'),
        (["-Dio=uring", "-During=disabled"], "-Dio=uring needs liburing"),
        (["-Dio=mmap", "-Dtests=true"], "The tests need every format"),
    ],
)
def test_a_wrong_option_is_explained(tmp_path, options, message):
    assert message in output("meson", "setup", tmp_path, ROOT, "-Dcuda=disabled", *options, status=1)

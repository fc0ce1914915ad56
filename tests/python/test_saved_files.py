"""A saved program's file is untrusted input, and its format is kept."""

import ast
import io
import re
import zipfile

import pytest
import torch
from forgeries import SEED_FILE
from program_format_1 import Model, calls
from saving_support import assert_fused, export, load, records_of, saved, sealed
from support import run_python

import torch_gk

CONTENT = SEED_FILE.read_bytes()


def test_a_file_of_format_1_gives_the_models_answers(monkeypatch):
    monkeypatch.setenv("TORCH_GK_FLAGS", "--strict")
    model, program = Model(), torch_gk.load(SEED_FILE)
    for name, (args, kwargs) in [*calls(3).items(), *calls(9).items()]:
        # Control flow compiles itself even in eager.
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            want = getattr(model, name)(*args, **kwargs)
        torch.testing.assert_close(getattr(program, name)(*args, **kwargs), want)
        assert_fused(getattr(program, name), ["index"])


def test_a_truncated_file_is_refused():
    for length in [*range(0, len(CONTENT), 211), len(CONTENT) - 1]:
        with pytest.raises(ValueError, match="cannot load the buffer: it is (empty|truncated)"):
            load(CONTENT[:length])


def test_an_altered_record_is_refused():
    for name, record in records_of(CONTENT).items():
        start = CONTENT.index(record, CONTENT.index(f"/{name}".encode()))
        for position in start, start + len(record) // 2, start + len(record) - 1:
            altered = bytearray(CONTENT)
            altered[position] ^= 0x10
            with pytest.raises(ValueError, match=f"damaged: the record {name} does not match"):
                load(altered)


def test_a_record_that_claims_more_than_the_file_holds_is_refused():
    size = len(records_of(CONTENT)["storages/0"]).to_bytes(4, "little")
    oversized = CONTENT.replace(size * 2, (2**31).to_bytes(4, "little") * 2)
    with pytest.raises(ValueError, match="larger than the file|damaged"):
        load(oversized)


def test_other_files_are_refused(tmp_path):
    pickled, zipped = io.BytesIO(), io.BytesIO()
    torch.save([1], pickled)
    with zipfile.ZipFile(SEED_FILE) as old, zipfile.ZipFile(zipped, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
    for content, message in [
        (CONTENT.replace(b"gk program 1", b"gk program 2"), "format 2.*Upgrade torch_gk"),
        (pickled.getvalue(), "not written by torch_gk.save"),
        (b"some text", "not written by torch_gk.save"),
        (zipped.getvalue(), "not aligned"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(content)
    with pytest.raises(ValueError, match="not a regular file"):
        torch_gk.load(tmp_path)


@pytest.fixture(scope="module")
def honest():
    weight = torch.randn(4)
    return records_of(saved(export(lambda x: x[2:6].exp() * weight, torch.randn(8)), strict=False))


def forged(records, name, old, new):
    text, count = re.subn(old, new, records[name].decode())
    assert count > 0, text
    return sealed(records | {name: text.encode()})


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("manifest", r"sizes=\[4\]", "sizes=[5]", "larger than its record"),
        ("manifest", "offset=0", f"offset={2**62}", "overflow"),
        ("manifest", r"strides=\[1\]", "strides=[-1]", "a number is negative"),
        ("manifest", "dtype=6", "dtype=262", "unknown dtype"),
        ("manifest", "storage=0", "storage=1", "record storages/1"),
        ("manifest", r"weights=\[0\]", "weights=[1]", "there is no weight 1"),
        ("manifest", "returns %", "returns (%, %)", "does not fit its signature"),
        ("manifest", "returns %", "returns " + "(" * 10**5, "nested more than 64 deep"),
        ("manifest", "returns %", "returns (" + "%, " * 10**5, "past the limit"),
        ("manifest", 'options "', 'options "--dump_as_text ', "asks to write dumps"),
        ("graphs/0", r"aten.exp.default", "exp", "is a primitive"),
        ("graphs/0", r"aten.exp.default", "python.call", "it calls Python"),
        ("graphs/0", r"aten.exp.default", "mylib.exp.default", "Load the library that defines"),
        ("graphs/0", r"aten.exp.default", "higher_order.goto", "no control flow named goto"),
        ("graphs/0", r"aten.exp.default", "higher_order.cond", "cond has too few arguments"),
        ("graphs/0", r"aten.exp.default", "aten.t_.default", "may not call aten.t_"),
        ("graphs/0", r"aten.exp.default", "aten.from_file.default", "may not call"),
        ("graphs/0", r"aten.exp.default", "aten._reshape_alias.default", "may not call"),
        ("graphs/0", r"exp.default\((%\w+)", r"_to_copy.default(\1, \1", "dtype .* no constant"),
        ("graphs/0", r"f32\[8\]", "f32[8]{1; 99999}", "has an offset"),
        ("graphs/0", "return", " " * 2**26, "past the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_forged_file_is_refused(honest, name, old, new, message):
    with pytest.raises(ValueError, match=message):
        load(forged(honest, name, old, new))


def test_types_that_lie_keep_kernels_from_running():
    """The slice claims to be as long as `y`, whatever the length of `x`."""
    x, sizes = torch.ones(3), [{0: torch.export.Dim.DYNAMIC}] * 2
    exported = export(lambda x, y: (x[1:].exp().sum(), y * 2), x, torch.ones(7), shapes=sizes)
    records = records_of(saved(exported, strict=False))
    of_x, of_y = re.findall(r"f32\[(\w+)\]", records["graphs/0"].decode())[:2]
    program = load(forged(records, "graphs/0", f"{of_x} - 1", of_y))
    assert program(x, torch.ones(10**6))[0] == x[1:].exp().sum()
    assert program.forward._unfused_runs() == 1


@pytest.mark.parametrize(("dtype", "number"), [(torch.complex64, 9), (torch.uint16, 27)])
def test_the_manifest_gives_the_dtype_of_an_argument_without_a_type(dtype, number):
    x = torch.ones(3, dtype=dtype)
    records = records_of(saved(export(lambda x: x.clone(), x), strict=False))
    program = load(
        forged(records, "manifest", r"( dtypes=.*)?\n  takes", f" dtypes=[{number}] takes")
    )
    assert program(x).tolist() == [1, 1, 1]
    with pytest.raises(
        TypeError, match="x has the dtype Float, and must have (ComplexFloat|UInt16)"
    ):
        program(torch.ones(3))


@pytest.mark.parametrize(
    "exported", [torch.ones(3, 4), torch.ones(4, 3).T], ids=["rows", "columns"]
)
def test_a_written_argument_may_have_other_strides(exported):
    def fn(x):
        x[1:, :2].add_(1)
        return x.reshape(-1) * 2

    program = load(saved(export(fn, exported, shapes=[{0: torch.export.Dim.DYNAMIC}])))
    for view in (lambda x: x[:4].T), (lambda x: x[:, ::2]), (lambda x: x.view(10, 4)):
        ours = torch.randn(5, 8)
        eagers = ours.clone()
        torch.testing.assert_close((program(view(ours)), ours), (fn(view(eagers)), eagers))
    assert_fused(program.forward)


def test_a_written_argument_may_not_overlap_another():
    program = load(saved(export(lambda x, y: x.add_(1) + y, torch.ones(3, 3), torch.ones(3, 3))))
    both = torch.ones(2, 3, 3)
    assert torch.equal(program(*both), torch.full((3, 3), 3.0))
    with pytest.raises(ValueError, match="is written, and overlaps"):
        program(both[0].T, both[0])


def test_a_child_forked_during_a_call_with_state_raises():
    source = """
        import os, signal, threading, torch
        from saving_support import Function, round_trip

        entered, forked = threading.Event(), threading.Event()

        @torch.library.custom_op("gk_files::linger", mutates_args=())
        def linger(x: torch.Tensor) -> torch.Tensor:
            entered.set()
            forked.wait()
            return x.clone()

        linger.register_fake(torch.empty_like)
        total = torch.nn.Buffer(torch.zeros(2))
        model = Function(lambda x: model.total.add_(linger(x)).sum(), total=total)
        program = round_trip(model, torch.ones(2))
        threading.Thread(target=program, args=[torch.ones(2)]).start()
        entered.wait()
        if os.fork() == 0:
            signal.alarm(60)
            try:
                program(torch.ones(2))
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        forked.set()
        assert program(torch.ones(2)) == 4
    """
    assert "forked during a call" in run_python(source)


def test_no_forgery_ends_the_process():
    outcomes = ast.literal_eval(run_python("import forgeries; forgeries.main()").splitlines()[0])
    assert min(outcomes["refused"], outcomes["raised"], outcomes["answered"]) > 10

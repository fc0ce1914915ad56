"""Memory, threads and processes. What changes a whole process runs in a forked child."""

import gc

import torch
from support import program, resident_megabytes, run_python

OUTER = """graph(%x: f32[s0], %y: f32[s1]) {
    %column = aten.unsqueeze.default(%x, 1) aliases
    %product = aten.mul.Tensor(%column, %y)
    return %product }"""

PRELUDE = f"""
import contextlib, ctypes, itertools, os, resource, signal, threading, traceback
import torch, torch_gk
from support import program

OUTER = {OUTER!r}
ones = torch.ones

def in_child(fn):
    if (child := os.fork()) == 0:
        signal.alarm(200)
        try:
            fn()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, fn.__name__

@contextlib.contextmanager
def spare_megabytes(count):
    mapped = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (count << 20), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)
"""


def test_the_pools_limit_counts_memory_beside_kept_results():
    run = program("""graph(%x: f32[s0]) {
        %wide: f32[s0] = aten.empty_like.default(%x, none, none, none, none, none) keep
        %part = aten.slice.Tensor(%x, 0, 0, 16384, 1) aliases
        %y = aten.neg.default(%part)
        return %wide, %y }""")

    def mapped_megabytes():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) >> 10 for line in status if "VmSize" in line)

    x = torch.ones(1 << 17)
    run([x])
    before = mapped_megabytes()
    sizes = [(1 << 26) + (i << 19) + 1 for i in range(12)]
    kept = [run([x[:1].expand(size)])[1] for size in sizes]
    assert mapped_megabytes() - before < 1100
    assert all(y.sum() == -16384 for y in kept)


def test_without_the_pool_no_memory_is_kept():
    """In a new process, since an old one's heap may have room for the result, and keep it."""
    run_python(f"""
        import torch
        from support import program, resident_megabytes

        x, y = torch.ones(4096), torch.ones(4096)
        for flags, keeps in ("--memory_pool=false", False), ("", True):
            run = program({OUTER!r}, "--strict " + flags)
            (product,) = run([x, y])
            held = resident_megabytes()
            del product
            assert (held - resident_megabytes() < 32) == keeps
    """)


def test_a_program_that_never_used_the_pool_takes_nothing_from_it():
    large, small = program(OUTER), program(OUTER)
    gc.collect()
    large([torch.ones(4096), torch.ones(4096)])
    small([torch.ones(4), torch.ones(4)])
    held = resident_megabytes()
    del small
    assert held - resident_megabytes() < 32


def test_schedules_follow_the_number_of_threads():
    """Dynamo compiles again when that changes, but not the programs of operators."""
    run = program("graph(%x: f32[4194304]) { %y = aten.sum.default(%x, none) return %y }")
    x, threads, sums = torch.randn(1 << 22), torch.get_num_threads(), []
    try:
        for count in 1, 2, 1:
            torch.set_num_threads(count)
            sums += run([x])
            assert ("split" in run.steps()[1].schedule) == (count > 1)
    finally:
        torch.set_num_threads(threads)
    assert sums[0] == sums[1]


def test_a_process_that_is_short_of_memory_or_may_not_execute_it():
    run_python(
        PRELUDE
        + """
torch.set_num_threads(1)

@in_child
def the_pool_gives_back_before_a_tensor_fails():
    run = program(OUTER)
    run([ones(8192), ones(8192)])
    with spare_megabytes(50):
        torch.empty(200 << 20, dtype=torch.uint8)

@in_child
def the_pool_keeps_nothing_near_a_limit():
    run = program(OUTER)
    with spare_megabytes(400):
        run([ones(8192), ones(8192)])
        bytearray(300 << 20)

@in_child
def running_out_disables_nothing():
    run = program(OUTER, flags="")
    run([ones(2), ones(3)])
    shapes = [[ones(3000), ones(2)], [ones(2), ones(3000)], [ones(9000), ones(9000)]]
    failures = []
    with spare_megabytes(0):
        for inputs in shapes:
            try:
                run(inputs[:])
            except (RuntimeError, MemoryError) as error:
                failures.append(error)
    assert failures
    for inputs in shapes[:2]:
        assert run(inputs)[0].sum() == 6000
    assert run.unfused_runs == 0

@in_child
def the_vm_takes_over_from_the_jit():
    earlier = program(OUTER)
    PR_SET_MDWE = 65
    if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0) != 0:
        return  # Linux has it from 6.3 on.
    assert earlier([ones(5), ones(99)])[0].sum() == 495
    later = program(OUTER)
    assert later([ones(99), ones(2)])[0].sum() == 198
    assert "VM" in later.steps()[2].schedule
"""
    )


def test_a_forked_child_works_whatever_its_parent_was_doing():
    run_python(
        PRELUDE
        + """
torch.set_num_threads(2)
run, x = program(OUTER), ones(2000)
run([x, x])

@in_child
def after_the_parent_ran_kernels_on_several_threads():
    assert run([x, x])[0][-1, -1] == 1

torch.set_num_threads(1)
dims = [torch.export.Dim.AUTO] * 2
fused = torch_gk.fuse(lambda x: (x * 2 + 1).softmax(-1), (ones(4, 8),), dynamic_shapes=(dims,))

def call(n=77):
    assert fused(ones(n, n + 1)).shape == run([ones(n), ones(n + 1)])[0].shape

def serve():
    for n in itertools.takewhile(lambda _: serving, itertools.cycle(range(600))):
        fused(ones(n % 29 + 2, n // 29 + 2))

for n in 4, 5, 6:
    call(n)
serving = True
threads = [threading.Thread(target=serve) for _ in range(2)]
for thread in threads:
    thread.start()
try:
    for _ in range(40):
        in_child(call)
finally:
    serving = False
"""
    )

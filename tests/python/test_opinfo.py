"""A seeded slice of PyTorch's op tests."""

import re

from support import run_python


def test_a_slice_of_opinfo():
    # Importing the database changes torch's global settings, so it gets a process of its own.
    printed = run_python("""
        import contextlib, sys, opinfo
        sys.argv = ["opinfo", "--entries", "50"]
        with contextlib.suppress(SystemExit):
            opinfo.main()
    """)
    summary = re.search(r"\n50 entries, (\d+) fully fused in float32, 0 wrong samples\n", printed)
    assert summary, printed
    assert int(summary[1]) >= 18

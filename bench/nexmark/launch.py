"""`launch.py REPORT COMMAND …` runs a command, and writes its time, CPU time and peak memory.

Linux starts a child's peak memory at its parent's, so the parent must be as small as this.
"""

import os
import sys
from time import perf_counter

if __name__ == "__main__":
    start = perf_counter()
    _, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
    seconds = perf_counter() - start
    with open(sys.argv[1], "w") as report:
        print(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss // 1024, file=report)
    sys.exit(os.waitstatus_to_exitcode(status))

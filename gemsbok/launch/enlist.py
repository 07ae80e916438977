"""Run as a script: puts this process on the guard's list, then becomes the command given.

Its input is the guard's pipe. Since a child enlists itself, there is no moment at which the
supervisor's death would leave it unknown.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    if sys.platform == "linux":  # covers the guard being killed together with the supervisor
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.write(0, b"+%d\n" % os.getpid())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.execvp(sys.argv[1], sys.argv[1:])

"""Helper threads use the process's cores, though OpenMP binds the thread that starts them."""

import json
import os
import subprocess
import sys

import pytest

from flashinfer_like.jit import loader, manifest

CORES = sorted(os.sched_getaffinity(0))
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")

# Each of two threads waits for the other, so the helper is sure to take a turn.
PROBE = b"""
#include "cpu/threads.h"
extern "C" [[gnu::visibility("default")]] int helper_cores(int* ids) {
  const pthread_t caller = pthread_self();
  std::atomic<int> arrived{0};
  cpu_set_t cores;
  cpu::parallel_for(2, 2, [&](int64_t) {
    if (!pthread_equal(pthread_self(), caller)) sched_getaffinity(0, sizeof(cores), &cores);
    for (++arrived; arrived < 2;) sched_yield();
  });
  int count = 0;
  for (int id = 0; id < CPU_SETSIZE; ++id) if (CPU_ISSET(id, &cores)) ids[count++] = id;
  return count;
}
"""

# Prints the cores of the caller and its helper: as OpenMP left them, then after a move to the last.
CLIENT = """
import ctypes, json, os, sys
given = json.loads(sys.argv[2])
os.sched_setaffinity(0, given)
import torch
probe, ids = ctypes.CDLL(sys.argv[1]), (ctypes.c_int * 1024)()
def observe():
    count = probe.helper_cores(ids)
    return sorted(os.sched_getaffinity(0)), ids[:count]
bound = observe()
os.sched_setaffinity(0, given[-1:])
print(json.dumps([bound, observe()]))
"""


def observe(given):
    payload = manifest.verify().files
    files = {
        "probe.cc": PROBE,
        **{name: payload[name] for name in ("cpu/threads.h", "cpu/cores.h")},
    }
    sources = manifest.Sources("cores_probe", "default", "cpu", files, "probe.cc", None, (), ())
    library = loader.ensure_built(sources).library
    command = [sys.executable, "-c", CLIENT, str(library), json.dumps(given)]
    environment = {**os.environ, "OMP_PROC_BIND": "close", "OMP_PLACES": "threads"}
    return json.loads(subprocess.check_output(command, env=environment, timeout=300))


def test_helpers_leave_the_core_that_openmp_chose_but_not_one_that_the_caller_chose():
    (caller, helper), moved = observe(CORES)
    assert len(caller) == 1
    assert helper == CORES
    assert moved == [CORES[-1:]] * 2


def test_helpers_stay_within_the_cores_that_the_process_was_given():
    (_, helper), _ = observe(CORES[1:])
    assert helper == CORES[1:]

"""Runs writers, readers, a loader and cleanup on one dataset, a process each: python -m tests.soak --minutes 20

It fails on a wrong answer, a lost or repeated row, any error, or a process whose memory, threads or descriptors are
greater in the last quarter of the run than in the two before, or if cleanup has fallen behind. It needs Linux.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import tql
from tests.soak import roles
from tests.storage.checking import objects_of
from tests.storage.plain_reader import reachable_keys

SAMPLES = 120
# From the second quarter to the last, and from the third. In the first, the dataset is still growing.
ALLOWED_GROWTH = {"MB": (24, 6), "threads": (4, 4), "descriptors": (4, 4)}


def play(number, url, options, start, stop, pipe):
    role, steps, overtaken = roles.ROLES[number - 1](url, number, options.grace), 0, 0
    start.wait()
    while not stop.is_set():
        began, used = time.monotonic(), time.process_time()
        try:
            role.step()
            steps += 1
        except (tql.ConflictError, tql.CorruptionError):
            # A cleanup spares only what is younger than the grace. On a busy machine, a step may take longer.
            if time.monotonic() - began < options.grace / 2:
                raise
            overtaken += 1
        due = (time.process_time() - used) * len(roles.ROLES) / options.cores
        stop.wait(min(due - (time.monotonic() - began), 10))
    pipe.send((steps, overtaken, role.owned))


def usage_of(pid):
    """Memory is what the process has allocated. Mapped files are the system's cache."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    megabytes, descriptors = int(status["RssAnon"].split()[0]) // 1024, len(os.listdir(f"/proc/{pid}/fd"))
    return {"MB": megabytes, "threads": int(status["Threads"]), "descriptors": descriptors}


def soak(url, options):
    """The usage of each process and the number of commit records over time, and what each reported at the end."""
    context = multiprocessing.get_context("spawn")
    start, stop = context.Barrier(len(roles.ROLES) + 1), context.Event()
    pipes = [context.Pipe(duplex=False) for _ in roles.ROLES]
    processes = [
        context.Process(target=play, args=(number, url, options, start, stop, theirs), daemon=True)
        for number, (_, theirs) in enumerate(pipes, 1)
    ]
    for process, (_, theirs) in zip(processes, pipes, strict=True):
        process.start()
        theirs.close()
    start.wait(300)
    samples, commits = [], []
    for _ in range(SAMPLES):
        time.sleep(60 * options.minutes / SAMPLES)
        if not all(process.is_alive() for process in processes):
            for process in processes:
                process.kill()
                process.join()
            sys.exit("a process has failed")
        samples.append([usage_of(process.pid) for process in processes])
        commits.append(len(os.listdir(f"{url}/commits")))
    stop.set()
    return list(zip(*samples, strict=True)), commits, [ours.recv() for ours, _ in pipes]


def quarters(values):
    return [statistics.median_low(values[at : at + SAMPLES // 4]) for at in range(0, SAMPLES, SAMPLES // 4)]


def report(usages, commits, results):
    """Prints the median of each quarter of the run, and returns what has grown."""
    grown = []
    print(f"{'':10}{'steps':>7}{'overtaken':>11}" + "".join(f"{measure:>22}" for measure in ALLOWED_GROWTH))
    for role, usage, (steps, overtaken, _) in zip(roles.ROLES, usages, results, strict=True):
        assert steps, f"{role.__name__} has done nothing"
        line = f"{role.__name__:10}{steps:7}{overtaken:11}"
        for measure, allowed in ALLOWED_GROWTH.items():
            medians = quarters([sample[measure] for sample in usage])
            line += f"{' '.join(map(str, medians)):>22}"
            if any(medians[3] > earlier + more for earlier, more in zip(medians[1:3], allowed, strict=True)):
                grown.append(f"{measure} of {role.__name__}")
        print(line)
    print("Commit records:", *(medians := quarters(commits)))
    return grown + ["the history"] * (medians[3] > 2 * medians[1] + 100)


def check_dataset(url, results):
    ds = tql.open(url)
    assert roles.amounts_in(ds) == {0: 4} | {pair: amount for *_, owned in results for pair, amount in owned.items()}
    print(f"{len(ds)} rows are as the writers left them; {ds.verify()}")
    ds.gc(0)
    assert set(objects := objects_of(url)) == reachable_keys(objects)


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--cores", type=float, default=0.5, help="about how much CPU all processes take together")
    parser.add_argument("--grace", type=float, default=40, help="seconds for which cleanup spares commits and files")
    parser.add_argument("--may-grow", action="store_true", help="for a run that ends before the processes are warm")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tql-soak-") as url:
        roles.create(url)
        usages, commits, results = soak(url, options)
        grown = report(usages, commits, results)
        check_dataset(url, results)
    if grown and not options.may_grow:
        sys.exit(f"grown: {', '.join(grown)}")

import statistics
import time


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def report(work, times, baseline, baseline_times, target, unit="s"):
    scale = {"s": 1, "ms": 1000}[unit]
    median, least, most = (scale * value for value in (statistics.median(times), min(times), max(times)))
    print(f"  {work}: {median:.3g} {unit} ({least:.3g} to {most:.3g}, {len(times)} runs)")
    if target:
        print(f"    target {target} {unit}: {'met' if median <= target else 'MISSED'}")
    if baseline_times:
        print(f"    {baseline}: {scale * statistics.median(baseline_times):.3g} {unit}", flush=True)


def compare(work, times, baseline, baseline_times, most, unit="s"):
    """For a target that is a multiple of the baseline."""
    report(work, times, baseline, baseline_times, None, unit)
    ratio = statistics.median(times) / statistics.median(baseline_times)
    print(f"    {ratio:.2f} times as long; target {most}: {'met' if ratio <= most else 'MISSED'}", flush=True)

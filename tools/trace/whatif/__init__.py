"""What would have happened under another policy, credit limit or priority?

plan.py     takes from a trace what stays the same: jobs, durations, dependencies, submissions
replay.py   puts those through the real scheduler, on rings that only let time pass
compare.py  measures the recording and the replays alike
"""

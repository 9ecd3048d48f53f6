"""`accelemu explore`: searches schedules and faults for a run that fails, and shrinks it.

A perturbation is just a fault in its text form: a late interrupt is one, a lost one another. So a
trial is a seed and a list of strings, any subset of the list is a trial too, and `accelemu run`
replays each with no further machinery.
"""

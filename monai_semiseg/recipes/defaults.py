"""The default of each setting that a recipe passes to a loss handler or a batch transform.

The methods and the components both read these, so a component built in Python equals a planned one.
"""

PSEUDO_LABEL_EFFORT = 0.15
"""``terms.drafts.effort``: the time spent on pseudo-labels, as a fraction of the training time."""
PSEUDO_LABEL_CACHE_SIZE = 16
"""``terms.drafts.latest``: the number of pseudo-labeled cases that are trained on at a time."""
CONFIDENCE_THRESHOLD = 0.0
"""``terms.drafts.confidence``: pseudo-label voxels below this probability are ignored."""
MIN_FOREGROUND_ODDS = 1.0
"""``terms.drafts.caution``: the minimum ratio of a pseudo-label class's probability to the background's."""
STRONG_INTENSITY = 0.7
"""``views.intensity``: the strength of the second intensity augmentation of unlabeled patches."""
CUTMIX_PROB = 0.0
"""``views.mix``: the probability of CutMix between unlabeled patches."""
TEACHER_NOISE = 0.1
"""``terms.teacher.noise``: the standard deviation of the noise on the teacher's input."""
DROPOUT_PASSES = 4
"""``terms.teacher.passes``: the number of Monte Carlo dropout passes of UA-MT."""
PSEUDO_LABEL_WEIGHT = 0.5
"""``terms.paste.trust``: the weight of the teacher's pseudo-label in BCP."""
COPY_PASTE_BOX_FRACTION = 2 / 3
"""``views.side``: the size of BCP's box, as a fraction of the patch size along each axis."""

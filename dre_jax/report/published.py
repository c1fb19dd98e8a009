"""Accuracies from Table 3 of the DRE paper (Li, Qiao, Ma and Peng, CVPR 2023), for ResNet-50."""

DOMAINS = {
    "terra": ("location_100", "location_38", "location_43", "location_46"),
    "vlcs": ("Caltech101", "LabelMe", "SUN09", "VOC2007"),
}

ACCURACY = {
    "terra": {
        "erm": (49.8, 42.1, 56.9, 35.7),
        "group_dro": (41.2, 38.6, 56.7, 36.4),
        "irm": (54.6, 39.8, 56.2, 39.6),
        "mixup": (59.6, 42.2, 55.9, 33.9),
        "cgc": (51.8, 44.6, 54.9, 39.8),
        "dre": (64.1, 48.1, 57.1, 42.8),
    },
    "vlcs": {
        "erm": (97.7, 64.3, 73.4, 74.6),
        "group_dro": (97.3, 63.4, 69.5, 76.7),
        "irm": (98.6, 64.9, 73.4, 77.3),
        "mixup": (98.3, 64.8, 72.1, 74.3),
        "cgc": (97.1, 63.2, 73.6, 70.6),
        "dre": (98.3, 65.5, 73.8, 80.2),
    },
}

"""Work on a frozen backbone: cached features, automatic masks, and linear heads."""

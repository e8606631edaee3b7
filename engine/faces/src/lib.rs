//! Pose geometry, datasets, crops, augmentation, rendered heads and drawing.

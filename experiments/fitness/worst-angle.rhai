// A component: the worst angle's error over the mean error, which is 1 for a head that is equally good at all three.
// With weight 1, the search minimises the worst angle instead of the mean.
let worst = max(yaw, max(pitch, roll ?? 0.0));
worst / val_mae

// A whole formula, for `fitness.script`: FLOPs are free up to `target_mflops`, and cost dearly past it.
val_mae * sqrt(max(mflops / target_mflops, 1.0))

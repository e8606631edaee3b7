//! Optimisers over the unit cube, Pareto fronts and importance.

//! Pareto fronts of two objectives.

/// The indices of the points that no other point beats on both objectives, where lower is better, by rising first
/// objective. Of equal points only the first counts, and a point with a NaN never does.
pub fn pareto_front(points: &[[f64; 2]]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..points.len()).filter(|&index| !points[index].iter().any(|x| x.is_nan())).collect();
    order.sort_by(|&a, &b| points[a][0].total_cmp(&points[b][0]).then(points[a][1].total_cmp(&points[b][1])));
    let mut lowest = f64::INFINITY;
    order.retain(|&index| {
        let improves = points[index][1] < lowest;
        lowest = lowest.min(points[index][1]);
        improves
    });
    order
}

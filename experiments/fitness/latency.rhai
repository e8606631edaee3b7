// A component: milliseconds on your device, interpolated between heads that you have timed there. Declare the table:
//
//     [fitness.tables]
//     latency = "fitness/latency.csv"
//
// It has the columns `mflops` (executed) and `ms`. The numbers in the bundled file are made up: replace them.
let rows = tables.latency;
if rows.len() < 2 {
    throw "the latency table needs at least two rows";
}
rows.sort(|a, b| if a.mflops < b.mflops { -1 } else if a.mflops > b.mflops { 1 } else { 0 });

// Past the largest head that was timed, the last segment goes on. Below the smallest, its time holds.
let upper = 1;
while upper < rows.len() - 1 && rows[upper].mflops < executed_mflops {
    upper += 1;
}
let a = rows[upper - 1];
let b = rows[upper];
a.ms + (b.ms - a.ms) * max(executed_mflops - a.mflops, 0.0) / (b.mflops - a.mflops)

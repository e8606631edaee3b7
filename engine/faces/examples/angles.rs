//! Draws the picture in docs/angles.md: `cargo run --release --example angles docs/images/angles.png`.

use anyhow::{Context, Result};
use engine_faces::{Pose, draw, render_head};

const PERSON: u32 = 4;
const SIDE: u32 = 220;

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("usage: angles PNG")?;
    let poses = [[0.0, 0.0, 0.0], [40.0, 0.0, 0.0], [0.0, 30.0, 0.0], [0.0, 0.0, 30.0]].map(Pose::from_array);
    let pictures = poses.map(|pose| {
        let mut picture = render_head(PERSON, pose, SIDE);
        draw::axes(&mut picture, [SIDE as f32 * 0.5, SIDE as f32 * 0.53], SIDE as f32 * 0.36, pose);
        picture
    });
    Ok(draw::contact_sheet(&pictures, poses.len()).save(path)?)
}

//! The BIWI Kinect Head Pose Database, and rendered persons in its layout.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nalgebra::{Matrix3, Rotation3, Vector3};
use rayon::prelude::*;

use super::folder::{FolderLayout, last_numbers};
use super::{Annotation, DataFile, DatasetSpec, find};
use crate::render::FACE_MILLIMETRES;
use crate::{BoxKind, FaceBox, Portrait, Pose, Region};

const CALIBRATION: &str = "rgb.cal";
/// Sequences that show a person again, and the first sequence of that person.
const REPEATS: [(&str, &str); 4] = [("21", "02"), ("15", "03"), ("18", "05"), ("22", "07")];

pub(super) const LAYOUT: FolderLayout = FolderLayout {
    title: "BIWI",
    how_to_obtain: "download the BIWI Kinect Head Pose Database from \
                    https://data.vision.ee.ethz.ch/cvl/gfanelli/kinect_head_pose_db.tgz (research use only), unpack it",
    depth: 2,
    image_ending: "_rgb.png",
    label_ending: "_pose.txt",
    shared_ending: Some(CALIBRATION),
    ignored_folders: &[],
    read_label,
};

/// The colour camera, seen from the depth camera in whose frame the labels are.
struct Camera {
    intrinsics: Matrix3<f64>,
    rotation: Matrix3<f64>,
    translation: Vector3<f64>,
}

impl Camera {
    fn read(path: &Path) -> Result<Self> {
        // Between the intrinsics and the rotation are 4 numbers of distortion, and the image's size comes last.
        let numbers: [f64; 27] = last_numbers(path)?;
        Ok(Self {
            intrinsics: Matrix3::from_row_slice(&numbers[..9]),
            rotation: Matrix3::from_row_slice(&numbers[13..22]),
            translation: Vector3::from_row_slice(&numbers[22..25]),
        })
    }

    fn face_box(&self, head_centre: Vector3<f64>) -> FaceBox {
        let projected = self.intrinsics * (self.rotation * head_centre + self.translation);
        let side = (self.intrinsics.m11 / projected.z) as f32 * FACE_MILLIMETRES;
        FaceBox::around((projected.xy() / projected.z).cast().into(), side, side)
    }
}

fn read_label(spec: &DatasetSpec, file: &DataFile, files: &[DataFile]) -> Result<Annotation> {
    let sequence = file.name.split('/').next().unwrap_or_default();
    let calibration = format!("{sequence}/{CALIBRATION}");
    let camera = Camera::read(&find(files, &calibration).with_context(|| format!("{calibration} is missing"))?.path)
        .with_context(|| format!("cannot read {calibration}"))?;

    let numbers: [f64; 12] = last_numbers(&file.path)?;
    let mut rotation = Matrix3::from_row_slice(&numbers[..9]);
    ensure!(rotation.is_special_orthogonal(0.01), "its first 9 numbers are not a rotation matrix");
    if spec.calibrated == Some(true) {
        rotation = camera.rotation * rotation;
    }
    let person = person_of(sequence);
    Ok(Annotation {
        head: None,
        pose: Pose::from_rotation(&Rotation3::from_matrix_unchecked(rotation)),
        region: Region::Face(camera.face_box(Vector3::from_row_slice(&numbers[9..])), BoxKind::Landmarks),
        group: person.to_owned(),
        extra: vec![("person", person.to_owned()), ("sequence", sequence.to_owned())],
    })
}

fn person_of(sequence: &str) -> &str {
    REPEATS.iter().find(|(again, _)| *again == sequence).map_or(sequence, |(_, first)| first)
}

/// Writes rendered persons into `folder` in BIWI's layout. Sequences repeat persons as BIWI's 24 do.
pub fn write_biwi_layout(folder: &Path, seed: u64, sequences: u32, frames: u32) -> Result<()> {
    const FOCAL_LENGTH: f32 = 500.0;
    let side = Portrait::SIDE;
    let middle = side as f32 / 2.0;
    let calibration = format!(
        "{FOCAL_LENGTH} 0 {middle}\n0 {FOCAL_LENGTH} {middle}\n0 0 1\n\n0 0 0 0\n\n\
         1 0 0\n0 1 0\n0 0 1\n\n0 0 0\n\n{side} {side}\n"
    );
    for sequence in 1..=sequences {
        let name = format!("{sequence:02}");
        let person = person_of(&name).parse()?;
        let folder = folder.join(&name);
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        std::fs::write(folder.join(CALIBRATION), &calibration)?;
        (0..frames).into_par_iter().try_for_each(|frame| -> Result<()> {
            let portrait = Portrait { seed, person, index: (sequence - 1) * frames + frame };
            let (pose, face) = portrait.label();
            let distance = FOCAL_LENGTH * FACE_MILLIMETRES / face.longer_side();
            let [x, y] = face.centre().map(|pixel| (pixel - middle) * distance / FOCAL_LENGTH);
            let rotation = pose.rotation().into_inner();
            let rows: Vec<_> = rotation.row_iter().map(|row| format!("{} {} {}", row[0], row[1], row[2])).collect();
            let label = format!("{}\n\n{x} {y} {distance}\n", rows.join("\n"));
            std::fs::write(folder.join(format!("frame_{frame:05}{}", LAYOUT.label_ending)), label)?;
            Ok(portrait.render().save(folder.join(format!("frame_{frame:05}{}", LAYOUT.image_ending)))?)
        })?;
    }
    Ok(())
}

//! 300W-LP and AFLW2000, whose labels are MATLAB files.

use anyhow::{Context, Result, bail};
use matfile::{MatFile, NumericData};
use nalgebra::Vector3;

use super::folder::{FolderLayout, read_small, stem};
use super::{Annotation, DataFile};
use crate::{BoxKind, FaceBox, HeadPlace, Pose, Region};

pub(super) const W300_LP: FolderLayout = FolderLayout {
    title: "300W-LP",
    how_to_obtain: "download 300W-LP from the 3DDFA project's page, \
                    http://www.cbsr.ia.ac.cn/users/xiangyuzhu/projects/3DDFA/main.htm (research use only), unpack it",
    depth: 2,
    read_label: |_, file, _| read_label(file, photo_of(&file.name)),
    ..AFLW2000
};

pub(super) const AFLW2000: FolderLayout = FolderLayout {
    title: "AFLW2000",
    how_to_obtain: "download AFLW2000-3D from the 3DDFA project's page, \
                    http://www.cbsr.ia.ac.cn/users/xiangyuzhu/projects/3DDFA/main.htm (research use only), unpack it",
    depth: 1,
    image_ending: ".jpg",
    label_ending: ".mat",
    shared_ending: None,
    ignored_folders: &["Code", "landmarks"],
    read_label: |_, file, _| read_label(file, stem(&file.name, ".mat").unwrap_or(&file.name)),
};

/// SET_PHOTO of the name FOLDER/SET_PHOTO_FACE_RENDERING.mat, which a photo's `_Flip` twins share.
///
/// LFPW's and some of IBUG's names have no FACE, so the photo is taken to end with the name's first number.
fn photo_of(name: &str) -> &str {
    let file = name.rsplit('/').next().unwrap_or(name);
    let number = file.find(|c: char| c.is_ascii_digit()).unwrap_or(0);
    let end = file[number..].find(['_', ' ']).map_or(file.len(), |length| number + length);
    &file[..end]
}

fn read_label(file: &DataFile, group: &str) -> Result<Annotation> {
    let bytes = read_small(&file.path)?;
    let variables = MatFile::parse(bytes.as_slice()).ok().context("it is damaged, or not a MAT file of version 5")?;
    let parameters = numbers(&variables, "Pose_Para")?;
    let [pitch, yaw, roll, ref placement @ ..] = parameters[..] else {
        bail!("`Pose_Para` has fewer than 3 numbers");
    };
    let points = numbers(&variables, "pt2d")?;
    // AFLW2000 marks a hidden point by x = -1.
    let present = points.as_chunks::<2>().0.iter().filter(|&&[x, _]| x != -1.0);
    let pose = Pose::new(yaw.to_degrees() as f32, pitch.to_degrees() as f32, roll.to_degrees() as f32);
    Ok(Annotation {
        pose,
        head: head_place(placement, pose),
        region: Region::Face(FaceBox::of_points(present.map(|point| point.map(|v| v as f32))), BoxKind::Landmarks),
        group: group.to_owned(),
        extra: Vec::new(),
    })
}

/// From the shift and the scale of the face model that the label was fitted with. In 300W-LP the box is the original
/// photo's, and so says less of where the turned head is.
fn head_place(placement: &[f64], pose: Pose) -> Option<HeadPlace> {
    /// The model's y points up, from the last of the image's 450 rows.
    const BOTTOM: f64 = 450.0;
    /// The point between the ears in the model's frame, in millimetres, from a least-squares fit of the landmarks.
    const ORIGIN: Vector3<f64> = Vector3::new(0.0, -24.0, -16.0);
    let [x, y, _, pixels_per_micrometre] = *placement else { return None };
    let scale = 1000.0 * pixels_per_micrometre;
    let offset = pose.rotation() * ORIGIN * scale;
    let origin = [x + offset.x, BOTTOM - y + offset.y].map(|pixel| pixel as f32);
    (scale > 0.0 && origin.iter().all(|pixel| pixel.is_finite()))
        .then_some(HeadPlace { origin, pixels_per_millimetre: scale as f32 })
}

/// A variable's values, column by column.
fn numbers(variables: &MatFile, name: &str) -> Result<Vec<f64>> {
    match variables.find_by_name(name).with_context(|| format!("it has no variable `{name}`"))?.data() {
        NumericData::Double { real, .. } => Ok(real.clone()),
        NumericData::Single { real, .. } => Ok(real.iter().copied().map(f64::from).collect()),
        _ => bail!("`{name}` is neither single nor double"),
    }
}

#[cfg(test)]
mod tests {
    use super::photo_of;

    #[test]
    fn renderings_faces_and_flips_of_a_photo_are_one_group() {
        assert_eq!(photo_of("AFW/AFW_134212_1_0.mat"), "AFW_134212");
        assert_eq!(photo_of("AFW_Flip/AFW_134212_2_11.mat"), "AFW_134212");
        assert_eq!(photo_of("IBUG/IBUG_image_092 _01_0.mat"), "IBUG_image_092");
    }

    #[test]
    fn photos_without_a_face_number_stay_apart() {
        assert_eq!(photo_of("LFPW/LFPW_image_train_0001_5.mat"), "LFPW_image_train_0001");
        assert_eq!(photo_of("IBUG/IBUG_image_018_3.mat"), "IBUG_image_018");
        assert_eq!(photo_of("IBUG/IBUG_image_018_1_3.mat"), "IBUG_image_018");
    }
}

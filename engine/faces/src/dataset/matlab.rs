//! 300W-LP and AFLW2000, whose labels are MATLAB files.

use anyhow::{Context, Result, bail};
use matfile::{MatFile, NumericData};

use super::folder::{Layout, read_small, stem};
use super::{DataFile, Label};
use crate::{BoxKind, FaceBox, Pose, Region};

pub(super) const W300_LP: Layout = Layout {
    title: "300W-LP",
    how_to_obtain: "download 300W-LP from the 3DDFA project's page, \
                    http://www.cbsr.ia.ac.cn/users/xiangyuzhu/projects/3DDFA/main.htm (research use only), unpack it",
    depth: 2,
    read_label: |_, file, _| read_label(file, photo_of(&file.name)),
    ..AFLW2000
};

pub(super) const AFLW2000: Layout = Layout {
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

fn read_label(file: &DataFile, group: &str) -> Result<Label> {
    let bytes = read_small(&file.path)?;
    let variables = MatFile::parse(bytes.as_slice()).ok().context("it is damaged, or not a MAT file of version 5")?;
    let [pitch, yaw, roll, ..] = numbers(&variables, "Pose_Para")?[..] else {
        bail!("`Pose_Para` has fewer than 3 numbers");
    };
    let points = numbers(&variables, "pt2d")?;
    // AFLW2000 marks a hidden point by x = -1.
    let present = points.as_chunks::<2>().0.iter().filter(|&&[x, _]| x != -1.0);
    Ok(Label {
        pose: Pose::new(yaw.to_degrees() as f32, pitch.to_degrees() as f32, roll.to_degrees() as f32),
        region: Region::Face(FaceBox::of_points(present.map(|point| point.map(|v| v as f32))), BoxKind::Landmarks),
        group: group.to_owned(),
        extra: Vec::new(),
    })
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

//! Faces that reach past the image's edge, which MTCNN was not trained on. It sees them with the edge pixels repeated.

use anyhow::Result;
use engine_faces::{FaceBox, RgbImage};

use super::boxes::share_of_smaller;
use super::sums::SumTable;
use super::{Detection, Detector, OUTPUT_THRESHOLD};

/// The shorter side of the small copy in which a face that fills the image is looked for.
const SMALL_SIDE: usize = 96;
/// Such a face has at least this share of the shorter side.
const LEAST_SHARE: f32 = 0.6;
/// A face that is followed is shrunk to no less than this for O-Net, which takes 48 pixels.
const FOLLOWED_SIDE: f32 = 96.0;

impl Detector {
    /// Adds the faces that fill the image, in place of what the search made of their parts.
    pub(super) fn add_filling_faces(&self, table: &SumTable, faces: &mut Vec<Detection>) -> Result<()> {
        let shorter_side = table.width().min(table.height());
        let size = [table.height(), table.width()].map(|side| side * SMALL_SIDE.min(shorter_side) / shorter_side);
        let small = table.picture(size);
        let margin = small.width().min(small.height()) / 2;
        let padded =
            cut(&small, [-i64::from(margin); 2], [small.width(), small.height()].map(|side| side + 2 * margin));
        let padded = SumTable::new((&padded).into(), 1);
        let least_side = LEAST_SHARE * 2.0 * margin as f32;
        let proposed = self.propose(&padded, least_side.max(12.0).into())?;
        let found = self.settle(&padded, self.refine(&padded, proposed)?, OUTPUT_THRESHOLD)?;

        let whole = FaceBox::of_image(&small);
        let scale = (table.width() * table.shrink()) as f32 / whole.width();
        for face in found.into_iter().map(|face| face.moved([-(margin as f32); 2], 1.0)) {
            let square = square(&face.bounds);
            let on_image = square.intersection(&whole).area() / square.area();
            let is_inside = square.intersection(&whole) == square;
            if square.width() >= least_side && !is_inside && on_image > 0.3 {
                let face = face.moved([0.0; 2], scale);
                faces.retain(|other| share_of_smaller(&other.bounds, &face.bounds) <= 0.7);
                faces.push(face);
            }
        }
        Ok(())
    }

    /// Asks O-Net alone whether there is a face where there was one a moment ago.
    pub(crate) fn confirm(&self, image: &RgbImage, place: &FaceBox, threshold: f32) -> Result<Option<Detection>> {
        let square = square(place);
        let shrink = ((square.width() / FOLLOWED_SIDE) as u32).max(1);
        let corner = [square.x0, square.y0].map(|at| at.round() - shrink as f32);
        let side = square.width().round() as u32 + shrink;
        let part = cut(image, corner.map(|at| at as i64), [side; 2]);
        let table = SumTable::new((&part).into(), shrink as usize);
        let whole = FaceBox { x0: 1.0, y0: 1.0, ..table.bounds() };
        let face = self.settle(&table, vec![whole], threshold)?.pop().map(|face| face.moved(corner, 1.0));
        let image = FaceBox::of_image(image);
        let is_plausible =
            |bounds: FaceBox| bounds.is_valid() && bounds.intersection(&image).area() > 0.3 * bounds.area();
        Ok(face.filter(|face| is_plausible(face.bounds)))
    }
}

impl Detection {
    fn moved(self, [right, down]: [f32; 2], scale: f32) -> Self {
        let point = |[x, y]: [f32; 2]| [(x + right) * scale, (y + down) * scale];
        let FaceBox { x0, y0, x1, y1 } = self.bounds;
        let bounds = FaceBox::of_points([[x0, y0], [x1, y1]].map(point));
        Self { bounds, landmarks: self.landmarks.map(point), ..self }
    }
}

fn square(bounds: &FaceBox) -> FaceBox {
    FaceBox::around(bounds.centre(), bounds.longer_side(), bounds.longer_side())
}

/// A part of the image, whose edge pixels repeat where the part reaches past them.
fn cut(image: &RgbImage, [left, top]: [i64; 2], [width, height]: [u32; 2]) -> RgbImage {
    let within = |at: i64, length: u32| at.clamp(0, i64::from(length) - 1) as usize;
    let (pixels, mut part) = (image.as_raw().as_chunks::<3>().0, RgbImage::new(width, height));
    let columns = Vec::from_iter((left..).take(width as usize).map(|x| within(x, image.width())));
    for (y, line) in (top..).zip(part.as_chunks_mut().0.chunks_mut(columns.len().max(1))) {
        let row = &pixels[within(y, image.height()) * image.width() as usize..];
        line.iter_mut().zip(&columns).for_each(|(pixel, &x)| *pixel = row[x]);
    }
    part
}

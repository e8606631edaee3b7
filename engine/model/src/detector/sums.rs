//! A summed-area table, from which any part of an image is resampled in time that only depends on the result's size.

use std::ops::Range;

use engine_faces::{FaceBox, ImageRef, RgbImage};

/// Rows, then columns.
type Area = [Range<usize>; 2];

pub(super) struct SumTable {
    width: usize,
    height: usize,
    shrink: usize,
    /// The colours above and left of each corner, padded to one vector. Sums wrap; their differences do not.
    sums: Vec<[u32; 4]>,
}

impl SumTable {
    /// The table of the image in which each square of `shrink` pixels a side is one pixel.
    pub fn new(image: ImageRef, shrink: usize) -> Self {
        let row_length = image.width() as usize * 3;
        let (width, height) = (image.width() as usize / shrink, image.height() as usize / shrink);
        let mut sums = Vec::with_capacity((width + 1) * (height + 1));
        sums.resize(width + 1, [0; 4]);
        let mut columns = vec![0_u32; row_length];
        for band in image.as_raw().chunks_exact(row_length * shrink).take(height) {
            for row in band.chunks_exact(row_length) {
                for (sum, &value) in columns.iter_mut().zip(row) {
                    *sum = sum.wrapping_add(value.into());
                }
            }
            let mut total = [0_u32; 4];
            sums.push(total);
            sums.extend(columns.as_chunks().0.chunks_exact(shrink).map(|block| {
                for &[red, green, blue] in block {
                    total = combine(total, [red, green, blue, 0], u32::wrapping_add);
                }
                total
            }));
        }
        Self { width, height, shrink, sums }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn height(&self) -> usize {
        self.height
    }

    pub fn shrink(&self) -> usize {
        self.shrink
    }

    pub fn bounds(&self) -> FaceBox {
        [0.0, 0.0, self.width as f32, self.height as f32].into()
    }

    /// Resizes an area to `[height, width]` as PyTorch's `area` mode does, and normalises it for MTCNN.
    pub fn resample(&self, [rows, columns]: &Area, [height, width]: [usize; 2], out: &mut [f32]) {
        let columns: Vec<_> = cells(columns, width).collect();
        let corners = |row: usize| &self.sums[row * (self.width + 1)..][..=self.width];
        for (rows, line) in cells(rows, height).zip(out.as_chunks_mut::<3>().0.chunks_exact_mut(width)) {
            let (above, below) = (corners(rows.start), corners(rows.end));
            let left_of = |column: usize| combine(below[column], above[column], u32::wrapping_sub);
            let column_pixels = rows.len() * self.shrink * self.shrink;
            for (columns, pixel) in columns.iter().zip(line) {
                let sums = combine(left_of(columns.end), left_of(columns.start), u32::wrapping_sub);
                let count = (columns.len() * column_pixels) as i32 as f32;
                let mut means = [0.0; 4];
                for (mean, sum) in means.iter_mut().zip(sums) {
                    *mean = (sum as i32 as f32 / count - 127.5) / 128.0;
                }
                pixel.copy_from_slice(&means[..3]);
            }
        }
    }

    /// The whole image at `[height, width]`.
    pub fn picture(&self, [height, width]: [usize; 2]) -> RgbImage {
        let mut values = vec![0.0; height * width * 3];
        self.resample(&[0..self.height, 0..self.width], [height, width], &mut values);
        let mut picture = RgbImage::new(width as u32, height as u32);
        picture.iter_mut().zip(values).for_each(|(byte, value)| *byte = (value * 128.0 + 128.0) as u8);
        picture
    }

    /// Makes each box a square, and gives those that lie on the image with their crops, back to back.
    pub fn square_crops(&self, places: Vec<FaceBox>, side: usize) -> (Vec<FaceBox>, Vec<f32>) {
        let squares =
            places.iter().map(|place| FaceBox::around(place.centre(), place.longer_side(), place.longer_side()));
        // MTCNN comes from MATLAB, and counts pixels from 1.
        let span = |from: f32, to: f32, limit: usize| (from as usize).max(1) - 1..(to as usize).min(limit);
        let (squares, areas): (Vec<FaceBox>, Vec<Area>) = squares
            .map(|square| (square, [span(square.y0, square.y1, self.height), span(square.x0, square.x1, self.width)]))
            .filter(|(_, area)| !area.iter().any(Range::is_empty))
            .unzip();
        let mut crops = vec![0.0; areas.len() * side * side * 3];
        for (area, crop) in areas.iter().zip(crops.chunks_exact_mut(side * side * 3)) {
            self.resample(area, [side; 2], crop);
        }
        (squares, crops)
    }
}

/// The pixels that each of `count` cells of a span touches.
fn cells(span: &Range<usize>, count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).map(move |i| span.start + i * span.len() / count..span.start + ((i + 1) * span.len()).div_ceil(count))
}

#[inline(always)]
fn combine(a: [u32; 4], b: [u32; 4], operation: impl Fn(u32, u32) -> u32) -> [u32; 4] {
    [operation(a[0], b[0]), operation(a[1], b[1]), operation(a[2], b[2]), operation(a[3], b[3])]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_is_the_mean_of_the_pixels_that_it_touches() {
        let image = RgbImage::from_fn(11, 4, |x, y| [x as u8 * 20, y as u8 * 10, 255].into());
        let mut out = [0.0; 6];
        SumTable::new((&image).into(), 2).resample(&[1..2, 0..5], [1, 2], &mut out);
        // The cells touch the shrunken columns 0 to 2 and 2 to 4, which are the image's 0 to 5 and 4 to 9.
        assert_eq!(out.map(|value| value * 128.0 + 127.5), [50.0, 25.0, 255.0, 130.0, 25.0, 255.0]);
    }
}

//! An image in memory that belongs to somebody else, such as a NumPy array.

use image::RgbImage;

/// Rows of red, green and blue bytes. Whatever takes one also takes an `&RgbImage`.
#[derive(Clone, Copy, Debug)]
pub struct ImageRef<'a> {
    width: u32,
    height: u32,
    bytes: &'a [u8],
}

impl<'a> ImageRef<'a> {
    /// None unless there are three bytes for each pixel.
    pub fn new(width: u32, height: u32, bytes: &'a [u8]) -> Option<Self> {
        ((width as usize * 3).checked_mul(height as usize)? == bytes.len()).then_some(Self { width, height, bytes })
    }

    pub fn width(self) -> u32 {
        self.width
    }

    pub fn height(self) -> u32 {
        self.height
    }

    pub fn as_raw(self) -> &'a [u8] {
        self.bytes
    }
}

impl<'a> From<&'a RgbImage> for ImageRef<'a> {
    fn from(image: &'a RgbImage) -> Self {
        let (width, height) = image.dimensions();
        Self { width, height, bytes: &image.as_raw()[..width as usize * height as usize * 3] }
    }
}

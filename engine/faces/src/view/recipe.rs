//! The settings of augmentation, and the recipes that give their defaults.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::THESIS_ZOOM;

const MAX_VIEWS: u32 = 1000;

/// A set of defaults for the transforms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    /// Mirror, scale, shift, turn, colour, blur, erasing, masks, hands and cut frames.
    #[default]
    Strong,
    /// Mirror, shift, brightness, contrast, hue and saturation.
    Thesis,
    /// The plain crop alone.
    None,
}

/// How training images are varied. Each key overrides the recipe's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AugmentSettings {
    /// Default: `strong` for pose, and else `none`.
    pub recipe: Option<Recipe>,
    /// How many varied copies of each training image go through the backbone and are cached. Default: 8 for `strong`, 4
    /// for `thesis`, and 1 for `none`. For numbers and classes it is 8 as soon as a transform is asked for, or 2 for
    /// `mirror` alone. Without a backbone, every view is new and none is cached.
    pub views: Option<u32>,
    /// The most views of all images together. A dataset that would pass it gets fewer `views`, but at least two.
    /// Default: 500,000, or no limit if `views` is set.
    pub total_views: Option<usize>,
    /// Default: the experiment's seed.
    pub seed: Option<u64>,
    /// Whether every second view is mirrored.
    pub mirror: Option<bool>,
    /// The least and the greatest factor on the crop's side.
    pub scale: Option<[f32; 2]>,
    /// The greatest shift along each axis, as a share of the crop's side.
    pub shift: Option<f32>,
    /// Moves the shifted crops up by this much on average, as a share of the crop's side.
    pub lift: Option<f32>,
    /// The greatest turn of the image either way, in degrees.
    pub turn: Option<f32>,
    /// The share of views that are turned.
    pub turn_chance: Option<f32>,
    /// The greatest change of pitch either way, in degrees. The photo is projected onto a typical 3D face, which is
    /// then rotated up or down.
    pub tilt: Option<f32>,
    /// The share of views that are tilted.
    pub tilt_chance: Option<f32>,
    /// The greatest change of brightness, as a share of white.
    pub brightness: Option<f32>,
    /// The least and the greatest factor on contrast.
    pub contrast: Option<[f32; 2]>,
    /// The least and the greatest factor on saturation.
    pub saturation: Option<[f32; 2]>,
    /// The greatest change of hue either way, in degrees.
    pub hue: Option<f32>,
    /// The least and the greatest factor on each colour channel.
    pub gain: Option<[f32; 2]>,
    /// The least and the greatest gamma.
    pub gamma: Option<[f32; 2]>,
    /// The greatest deviation of the blur, in pixels of the input.
    pub blur: Option<f32>,
    /// The share of views that are blurred.
    pub blur_chance: Option<f32>,
    /// The greatest side of the erased rectangle, as a share of the crop's side.
    pub erase: Option<f32>,
    /// The share of views in which a rectangle is erased.
    pub erase_chance: Option<f32>,
    /// The share of views in which a mask is painted over the nose and the mouth.
    pub mask_chance: Option<f32>,
    /// The share of views in which a hand is painted over a part of the face.
    pub hand_chance: Option<f32>,
    /// The share of views in which the image ends close around the face, or cuts through it.
    pub cut_chance: Option<f32>,
}

/// [`AugmentSettings`] with every default filled in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Augment {
    pub views: u32,
    pub seed: u64,
    pub mirror: bool,
    pub scale: [f32; 2],
    pub shift: f32,
    pub lift: f32,
    pub turn: f32,
    pub turn_chance: f32,
    pub tilt: f32,
    pub tilt_chance: f32,
    pub brightness: f32,
    pub contrast: [f32; 2],
    pub saturation: [f32; 2],
    pub hue: f32,
    pub gain: [f32; 2],
    pub gamma: [f32; 2],
    pub blur: f32,
    pub blur_chance: f32,
    pub erase: f32,
    pub erase_chance: f32,
    pub mask_chance: f32,
    pub hand_chance: f32,
    pub cut_chance: f32,
    /// Makes every view one that no answer can be read from. It is no setting, and only the uncertainty learns on them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unusable: bool,
}

impl Augment {
    /// The name, the strength and the chance of each transform that has both.
    pub fn by_chance(&self) -> [(&'static str, f32, f32); 4] {
        [
            ("turn", self.turn, self.turn_chance),
            ("tilt", self.tilt, self.tilt_chance),
            ("blur", self.blur, self.blur_chance),
            ("erase", self.erase, self.erase_chance),
        ]
    }

    /// Whether another seed gives other views.
    pub fn is_random(&self) -> bool {
        let ranges = [self.scale, self.contrast, self.saturation, self.gain, self.gamma];
        self.by_chance().iter().any(|(_, strength, chance)| strength * chance > 0.0)
            || ranges.iter().any(|[low, high]| low < high)
            || self.shift + self.brightness + self.hue > 0.0
            || self.mask_chance + self.hand_chance + self.cut_chance > 0.0
    }
}

impl Recipe {
    fn defaults(self) -> Augment {
        // Transforms that happen by chance keep their strength, so that setting the chance alone turns one on.
        let none = Augment {
            views: 1,
            seed: 0,
            mirror: false,
            scale: [1.0; 2],
            shift: 0.0,
            lift: 0.0,
            turn: 35.0,
            turn_chance: 0.0,
            tilt: 20.0,
            tilt_chance: 0.0,
            brightness: 0.0,
            contrast: [1.0; 2],
            saturation: [1.0; 2],
            hue: 0.0,
            gain: [1.0; 2],
            gamma: [1.0; 2],
            blur: 2.0,
            blur_chance: 0.0,
            erase: 0.4,
            erase_chance: 0.0,
            mask_chance: 0.0,
            hand_chance: 0.0,
            cut_chance: 0.0,
            unusable: false,
        };
        match self {
            Self::None => none,
            Self::Thesis => Augment {
                views: 4,
                mirror: true,
                shift: (1.0 / THESIS_ZOOM - 1.0) / 2.0,
                brightness: 0.125,
                contrast: [0.6, 1.4],
                saturation: [0.6, 1.4],
                hue: 18.0,
                ..none
            },
            Self::Strong => Augment {
                views: 8,
                mirror: true,
                scale: [0.8, 1.25],
                shift: 0.08,
                lift: 0.03,
                turn_chance: 0.6,
                contrast: [0.7, 1.3],
                saturation: [0.3, 1.5],
                gain: [0.85, 1.15],
                gamma: [0.7, 1.4],
                blur_chance: 0.3,
                erase_chance: 0.15,
                mask_chance: 0.12,
                hand_chance: 0.1,
                cut_chance: 0.15,
                ..none
            },
        }
    }
}

impl AugmentSettings {
    /// Any transform may make a label other than a pose wrong, so only the transforms that are asked for are on.
    pub fn only_as_asked(self) -> Result<Self> {
        ensure!(
            self.tilt.is_none() && self.tilt_chance.is_none(),
            "augment.tilt needs each head's pose, which only the pose task has\nhint: remove `tilt` and `tilt_chance`"
        );
        if self.recipe.is_some() {
            return Ok(self);
        }
        let is_random =
            Self { views: None, total_views: None, seed: None, mirror: None, ..self.clone() } != Self::default();
        let views = if is_random { Recipe::Strong.defaults().views } else { 1 + u32::from(self.mirror == Some(true)) };
        Ok(Self { recipe: Some(Recipe::None), views: self.views.or(Some(views)), ..self })
    }

    pub fn resolve(&self, default_seed: u64) -> Result<Augment> {
        let recipe = self.recipe.unwrap_or_default().defaults();
        let views = self.views.unwrap_or(recipe.views);
        ensure!((1..=MAX_VIEWS).contains(&views), "augment.views is {views}, but must be from 1 to {MAX_VIEWS}");
        Ok(Augment {
            views,
            seed: self.seed.unwrap_or(default_seed),
            mirror: self.mirror.unwrap_or(recipe.mirror),
            scale: factors("scale", self.scale.unwrap_or(recipe.scale), 4.0)?,
            shift: amount("shift", self.shift.unwrap_or(recipe.shift), 0.5)?,
            lift: amount("lift", self.lift.unwrap_or(recipe.lift), 0.5)?,
            turn: amount("turn", self.turn.unwrap_or(recipe.turn), 90.0)?,
            turn_chance: chance("turn_chance", self.turn_chance, recipe.turn_chance, self.turn)?,
            tilt: amount("tilt", self.tilt.unwrap_or(recipe.tilt), 45.0)?,
            tilt_chance: chance("tilt_chance", self.tilt_chance, recipe.tilt_chance, self.tilt)?,
            brightness: amount("brightness", self.brightness.unwrap_or(recipe.brightness), 1.0)?,
            contrast: factors("contrast", self.contrast.unwrap_or(recipe.contrast), 10.0)?,
            saturation: factors("saturation", self.saturation.unwrap_or(recipe.saturation), 100.0)?,
            hue: amount("hue", self.hue.unwrap_or(recipe.hue), 180.0)?,
            gain: factors("gain", self.gain.unwrap_or(recipe.gain), 10.0)?,
            gamma: factors("gamma", self.gamma.unwrap_or(recipe.gamma), 10.0)?,
            blur: amount("blur", self.blur.unwrap_or(recipe.blur), 8.0)?,
            blur_chance: chance("blur_chance", self.blur_chance, recipe.blur_chance, self.blur)?,
            erase: amount("erase", self.erase.unwrap_or(recipe.erase), 1.0)?,
            erase_chance: chance("erase_chance", self.erase_chance, recipe.erase_chance, self.erase)?,
            mask_chance: amount("mask_chance", self.mask_chance.unwrap_or(recipe.mask_chance), 1.0)?,
            hand_chance: amount("hand_chance", self.hand_chance.unwrap_or(recipe.hand_chance), 1.0)?,
            cut_chance: amount("cut_chance", self.cut_chance.unwrap_or(recipe.cut_chance), 1.0)?,
            unusable: false,
        })
    }
}

fn amount(key: &str, value: f32, most: f32) -> Result<f32> {
    ensure!((0.0..=most).contains(&value), "augment.{key} is {value}, but must be from 0 to {most}");
    Ok(value)
}

/// A strength given for a transform that the recipe lacks would otherwise do nothing, so it applies to half the views.
fn chance(key: &str, given: Option<f32>, of_recipe: f32, given_strength: Option<f32>) -> Result<f32> {
    let default = if of_recipe == 0.0 && given_strength.is_some() { 0.5 } else { of_recipe };
    amount(key, given.unwrap_or(default), 1.0)
}

fn factors(key: &str, [low, high]: [f32; 2], most: f32) -> Result<[f32; 2]> {
    let least = 1.0 / most;
    ensure!(
        least <= low && low <= high && high <= most,
        "augment.{key} is [{low}, {high}], but must be two rising factors from {least} to {most}\n\
         hint: [1, 1] turns it off"
    );
    Ok([low, high])
}

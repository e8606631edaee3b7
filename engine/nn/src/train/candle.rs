//! Training by candle's automatic differentiation. It takes any network, and is the oracle for the tuned back ends:
//! its layers, losses and optimiser are candle-nn's, and share no arithmetic with theirs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use candle_core::backprop::GradStore;
use candle_core::{DType, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, loss, ops};
use engine_task::{Criterion, SMOOTHING, Targets};

use super::adam::{BETA1, BETA2, EPSILON};
use super::batches::Step;
use super::dropout::Dropout;
use super::trainee::{Trainee, after};
use super::{Learner, Loss, NORM_MOMENTUM};
use crate::Device;
use crate::candle::{self, Mode, Tensors, Windows};
use crate::features::{Example, Examples};
use crate::network::Network;
use crate::weights::{self, Weights};

const PREDICTION_BATCH: usize = 64;

pub(super) struct CandleLearner {
    /// The layers before dropout, if there are any.
    trunk: Network,
    head: Network,
    dropout: Option<Dropout>,
    criterion: Criterion,
    device: Device,
    windows: Windows,
    tensors: Tensors,
    trainable: BTreeMap<String, Trainable>,
}

/// A tensor with an optimiser of its own, since layers differ in their learning rate.
struct Trainable {
    value: Var,
    /// Its share of the learning rate.
    rate: f64,
    optimizer: AdamW,
    first_gradient: Option<Tensor>,
}

impl Trainable {
    fn update(&mut self, gradients: &mut GradStore, step: &Step) -> Result<()> {
        let gradient = gradients.get(&self.value).context("it has no gradient")?.detach();
        let gradient = (gradient + (self.value.as_detached_tensor() * f64::from(step.update.l2))?)?;
        self.first_gradient.get_or_insert_with(|| gradient.clone());
        gradients.insert(&self.value, gradient);
        self.optimizer.set_learning_rate(self.rate * step.learning_rate);
        Ok(self.optimizer.step(gradients)?)
    }
}

impl CandleLearner {
    pub fn new(trainee: &Trainee, device: &Device) -> Result<Self> {
        let Trainee { model, features, dropout, criterion, rates, weight_decay, .. } = trainee;
        let (beta1, beta2) = (BETA1.into(), BETA2.into());
        let adam = ParamsAdamW { lr: 0.0, beta1, beta2, eps: EPSILON, weight_decay: *weight_decay };
        let mut tensors = candle::upload(model, &device.candle())?;
        let mut trainable = BTreeMap::new();
        for (node, &rate) in model.network.nodes.iter().zip(rates) {
            for parameter in model.network.parameters(node) {
                let value = Var::from_tensor(&tensors[&parameter.name])?;
                tensors.insert(parameter.name.clone(), value.as_tensor().clone());
                if parameter.trainable {
                    let optimizer = AdamW::from_slice(&[&value], adam.clone())?;
                    let own = Trainable { value, rate: rate.into(), optimizer, first_gradient: None };
                    trainable.insert(parameter.name, own);
                }
            }
        }
        Ok(Self {
            trunk: model.network.up_to(&[*features]),
            head: after(&model.network, *features)?,
            dropout: *dropout,
            criterion: *criterion,
            device: device.clone(),
            windows: Windows::default(),
            tensors,
            trainable,
        })
    }

    /// The copy of each shard that the device keeps, if any.
    fn resident(&self, examples: &Examples) -> Result<Vec<Option<Tensor>>> {
        match &self.device {
            Device::Cuda(gpu) => gpu.resident(&examples.shards),
            _ => Ok(vec![None; examples.shards.len()]),
        }
    }

    /// The outputs as `[sample, output]`. With a `seed` for dropout, it is the pass of a training step.
    fn forward(
        &mut self,
        examples: &Examples,
        resident: &[Option<Tensor>],
        batch: &[Example],
        seed: Option<u32>,
    ) -> Result<Tensor> {
        let (device, samples) = (&self.device.candle(), batch.len());
        let on_device = |example: &Example| Some(resident[example.shard as usize].as_ref()?.get(example.map as usize));
        let features = match batch.iter().map(on_device).collect::<Option<Result<Vec<_>, _>>>() {
            Some(maps) => Tensor::cat(&maps?, 0)?,
            None => {
                Tensor::new(Vec::from_iter(batch.iter().map(|example| examples.features(example))).concat(), device)?
            }
        };
        let features = features.reshape((samples, (), self.trunk.input.channels))?.to_dtype(DType::F32)?;
        let mode = seed.map_or(Mode::Evaluation, |_| Mode::Training { momentum: NORM_MOMENTUM.into() });
        let mut input = candle::forward(&mut self.windows, &self.trunk, &self.tensors, features, mode)?.remove(0);
        if let (Some(dropout), Some(seed)) = (self.dropout, seed) {
            let channels = self.head.input.channels;
            let mask = (0..samples * channels).map(|at| dropout.factor(seed, at / channels, at % channels));
            input = input.broadcast_mul(&Tensor::from_iter(mask, device)?.reshape((samples, 1, channels))?)?;
        }
        Ok(candle::forward(&mut self.windows, &self.head, &self.tensors, input, mode)?[0].flatten_from(1)?)
    }
}

impl Learner for CandleLearner {
    fn learn(&mut self, examples: &Examples, steps: &[Step]) -> Result<Vec<f32>> {
        let (resident, mut losses) = (self.resident(examples)?, Vec::new());
        for step in steps {
            let predictions = self.forward(examples, &resident, &step.batch, Some(step.seed))?;
            let loss = mean_loss(self.criterion, &predictions, &examples.labels_of(&step.batch))?;
            let mut gradients = loss.backward()?;
            for (name, trainable) in &mut self.trainable {
                trainable.update(&mut gradients, step).with_context(|| format!("cannot update `{name}`"))?;
            }
            losses.push(loss.detach());
        }
        // Read last, so that the host does not wait for a GPU after each step.
        losses.iter().map(|loss| Ok(loss.to_scalar()?)).collect()
    }

    fn predict(&mut self, examples: &Examples) -> Result<Vec<f32>> {
        let (resident, mut predictions) = (self.resident(examples)?, Vec::new());
        for batch in examples.rows.chunks(PREDICTION_BATCH) {
            predictions.extend(self.forward(examples, &resident, batch, None)?.flatten_all()?.to_vec1::<f32>()?);
        }
        Ok(predictions)
    }

    fn weights(&self) -> Result<Weights> {
        self.tensors.iter().map(|(name, tensor)| download(name, tensor)).collect()
    }

    /// Those after the first step, which is when they are asked for. candle-nn keeps its own private.
    fn first_moments(&self) -> Result<Weights> {
        let moment = |(name, trainable): (&String, &Trainable)| {
            let gradient = trainable.first_gradient.as_ref().context("no step has been taken")?;
            download(name, &(gradient * f64::from(1.0 - BETA1))?)
        };
        self.trainable.iter().map(moment).collect()
    }
}

/// The mean loss over the batch's labels, without their gaps.
fn mean_loss(criterion: Criterion, predictions: &Tensor, labels: &[f32]) -> Result<Tensor> {
    let (labelled, wanted): (Vec<u32>, Vec<f32>) = (0..).zip(labels).filter(|(_, label)| !label.is_nan()).unzip();
    if labelled.is_empty() {
        // Zero, by a way that still gives each weight a gradient.
        return Ok(predictions.mul(&predictions.zeros_like()?)?.sum_all()?);
    }
    let (device, count) = (predictions.device(), labelled.len() as f64);
    let (labelled, wanted) = (Tensor::new(labelled, device)?, Tensor::new(wanted, device)?);
    if criterion.targets == Targets::Classes {
        let logarithms = ops::log_softmax(&predictions.index_select(&labelled, 0)?, 1)?;
        let (own, of_all) = (loss::nll(&logarithms, &wanted.to_dtype(DType::U32)?)?, logarithms.mean_all()?);
        return Ok(((own * f64::from(1.0 - SMOOTHING))? - (of_all * f64::from(SMOOTHING))?)?);
    }
    let mut predictions = predictions.clone();
    if criterion.targets == Targets::Angles {
        // A gap compares as false both ways, and so is not turned.
        let errors = (predictions.detach() - Tensor::from_slice(labels, predictions.shape(), device)?)?;
        let turns = (errors.gt(180.0)?.to_dtype(DType::F32)? - errors.lt(-180.0)?.to_dtype(DType::F32)?)?;
        predictions = (predictions - (turns * 360.0)?)?;
    }
    let predicted = predictions.flatten_all()?.index_select(&labelled, 0)?;
    let mean = match criterion.loss {
        Loss::Mae => (predicted - wanted)?.abs()?.mean_all()?,
        Loss::Mse => loss::mse(&predicted, &wanted)?,
        Loss::Huber => loss::huber(&predicted, &wanted, criterion.huber_delta.into())?,
    };
    if criterion.targets != Targets::Angles || criterion.geodesic == 0.0 {
        return Ok(mean);
    }
    // A sample's three angles share its weight in the mean.
    Ok((mean + (geodesic_sum(&predictions, labels.as_chunks().0)? * (3.0 * f64::from(criterion.geodesic) / count))?)?)
}

/// The sum of the criterion's geodesic term over the samples that have all three labels.
fn geodesic_sum(predictions: &Tensor, labels: &[[f32; 3]]) -> Result<Tensor> {
    let column = |of: &dyn Fn([f32; 3]) -> f32| {
        let value = |&angles: &[f32; 3]| {
            if angles.iter().any(|angle| angle.is_nan()) { 0.0 } else { of(angles) }
        };
        Tensor::from_iter(labels.iter().map(value), predictions.device())
    };
    let error = |angle: usize| predictions.get_on_dim(1, angle)? - column(&|label| label[angle])?;
    let (yaw, pitch, roll) = (error(0)?, error(1)?, error(2)?);
    let coupling = ((&pitch * &roll)? * column(&|label| 2.0 * label[0].to_radians().sin())?)?;
    let square = (((yaw.sqr()? + pitch.sqr()?)? + roll.sqr()?)? - coupling)?;
    let distance = ((square.relu()? + 1.0)?.sqrt()? - 1.0)?;
    Ok((distance * column(&|_| 1.0)?)?.sum_all()?)
}

fn download(name: &str, tensor: &Tensor) -> Result<(String, weights::Tensor)> {
    Ok((name.to_owned(), weights::Tensor { dims: tensor.dims().to_vec(), data: tensor.flatten_all()?.to_vec1()? }))
}

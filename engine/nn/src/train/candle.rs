//! Training by candle's automatic differentiation. It takes any network, and is the oracle for the tuned back ends.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor, Var};

use super::adam::{BETA1, BETA2, Update};
use super::batches::Step;
use super::dropout::Dropout;
use super::loss::Criterion;
use super::trainee::{Trainee, after};
use super::{Learner, NORM_MOMENTUM};
use crate::candle::{self, BatchStatistics, Tensors};
use crate::features::{Example, Examples};
use crate::network::Network;
use crate::weights::{self, Weights};

const PREDICTION_BATCH: usize = 64;

pub(super) struct CandleLearner {
    /// Has no layers unless the backbone is fine-tuned.
    trunk: Network,
    head: Network,
    dropout: Option<Dropout>,
    criterion: Criterion,
    device: Device,
    tensors: Tensors,
    trainable: BTreeMap<String, Trainable>,
}

struct Trainable {
    value: Var,
    rate: f32,
    first_moment: Tensor,
    second_moment: Tensor,
}

impl Trainable {
    fn apply(&mut self, gradient: &Tensor, update: Update) -> candle_core::Result<()> {
        let update = update.scaled(self.rate);
        let [l2, keep, rate, epsilon] = [update.l2, update.keep, update.rate, update.epsilon].map(f64::from);
        let value = self.value.as_detached_tensor();
        let gradient = (gradient.detach() + (&value * l2)?)?;
        self.first_moment = blend(&self.first_moment, &gradient, 1.0 - BETA1)?;
        self.second_moment = blend(&self.second_moment, &gradient.sqr()?, 1.0 - BETA2)?;
        let direction = (&self.first_moment / (self.second_moment.sqrt()? + epsilon)?)?;
        self.value.set(&((value * keep)? - (direction * rate)?)?)
    }
}

fn blend(old: &Tensor, new: &Tensor, share: f32) -> candle_core::Result<Tensor> {
    old + ((new - old)? * f64::from(share))?
}

impl CandleLearner {
    pub fn new(trainee: &Trainee, device: Device) -> Result<Self> {
        let Trainee { model, head_input, dropout, criterion, rates, .. } = trainee;
        let mut tensors = candle::upload(model, &device)?;
        let mut trainable = BTreeMap::new();
        for (node, &rate) in model.network.nodes.iter().zip(rates) {
            for parameter in model.network.parameters(node).into_iter().filter(|parameter| parameter.trainable) {
                let value = Var::from_tensor(&tensors[&parameter.name])?;
                let zeros = value.zeros_like()?;
                tensors.insert(parameter.name.clone(), value.as_tensor().clone());
                trainable.insert(
                    parameter.name,
                    Trainable { value, rate, first_moment: zeros.clone(), second_moment: zeros },
                );
            }
        }
        let trunk = model.network.up_to(&[*head_input]);
        let head = after(&model.network, *head_input)?;
        Ok(Self { trunk, head, dropout: *dropout, criterion: *criterion, device, tensors, trainable })
    }

    /// What the head reads, before dropout.
    fn input(&self, examples: &Examples, batch: &[Example]) -> Result<Tensor> {
        let maps: Vec<_> = batch.iter().map(|example| examples.features(example)).collect();
        let dims = (batch.len(), self.trunk.input.positions(), self.trunk.input.channels);
        let features = Tensor::from_vec(maps.concat(), dims, &self.device)?.to_dtype(DType::F32)?;
        Ok(candle::forward(&self.trunk, &self.tensors, features, None)?.remove(0))
    }

    fn step(&mut self, examples: &Examples, step: &Step) -> Result<f32> {
        let mut input = self.input(examples, &step.batch)?;
        if let Some(dropout) = self.dropout {
            let (samples, channels) = (step.batch.len(), self.head.input.channels);
            let mask = (0..samples * channels).map(|at| dropout.factor(step.seed, at / channels, at % channels));
            input = input.broadcast_mul(&Tensor::from_iter(mask, &self.device)?.reshape((samples, 1, channels))?)?;
        }
        let mut statistics = Vec::new();
        let output = candle::forward(&self.head, &self.tensors, input, Some(&mut statistics))?.remove(0);
        let (loss, slopes) = self.criterion.evaluate(&angles(&output)?, &step.batch);
        let slopes = Tensor::from_slice(slopes.as_flattened(), output.shape(), &self.device)?;
        let gradients = (output * slopes)?.sum_all()?.backward()?;
        for (name, trainable) in &mut self.trainable {
            let gradient = gradients.get(&trainable.value).with_context(|| format!("`{name}` has no gradient"))?;
            trainable.apply(gradient, step.update)?;
        }
        for BatchStatistics { node, mean, variance } in statistics {
            let count = (step.batch.len() * node.shape.positions()) as f64;
            let unbiased = (variance * (count / (count - 1.0)))?;
            for (parameter, batch_value) in self.head.parameters(node).into_iter().skip(2).zip([mean, unbiased]) {
                let running = blend(&self.tensors[&parameter.name], &batch_value, NORM_MOMENTUM)?;
                self.tensors.insert(parameter.name, running);
            }
        }
        Ok(loss)
    }
}

impl Learner for CandleLearner {
    fn learn(&mut self, examples: &Examples, steps: &[Step]) -> Result<Vec<f32>> {
        steps.iter().map(|step| self.step(examples, step)).collect()
    }

    fn predict(&mut self, examples: &Examples) -> Result<Vec<[f32; 3]>> {
        let mut predictions = Vec::new();
        for batch in examples.rows.chunks(PREDICTION_BATCH) {
            let outputs = candle::forward(&self.head, &self.tensors, self.input(examples, batch)?, None)?;
            predictions.extend(angles(&outputs[0])?);
        }
        Ok(predictions)
    }

    fn weights(&self) -> Result<Weights> {
        self.tensors.iter().map(|(name, tensor)| download(name, tensor)).collect()
    }

    fn first_moments(&self) -> Result<Weights> {
        self.trainable.iter().map(|(name, trainable)| download(name, &trainable.first_moment)).collect()
    }
}

fn angles(output: &Tensor) -> Result<Vec<[f32; 3]>> {
    Ok(output.flatten_all()?.to_vec1()?.as_chunks().0.to_vec())
}

fn download(name: &str, tensor: &Tensor) -> Result<(String, weights::Tensor)> {
    Ok((name.to_owned(), weights::Tensor { dims: tensor.dims().to_vec(), data: tensor.flatten_all()?.to_vec1()? }))
}

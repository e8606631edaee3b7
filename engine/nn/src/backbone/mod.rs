//! Pretrained networks whose inner feature maps the heads are trained on.

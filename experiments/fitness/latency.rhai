// A component: the milliseconds that the whole model takes for one face, measured on one core of this machine.
// With weight 0.1, a model that is twice as slow must be 6.7% more accurate.
ms

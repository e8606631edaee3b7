// A component: the head's size in megabytes. With weight 0.02, a head of twice the size must be 1.4% more accurate.
mb

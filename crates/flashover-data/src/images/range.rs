//! The one range of values that serves all the deep images of a data set.

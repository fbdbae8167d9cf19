use std::path::PathBuf;

use crate::classifier::InputFormat;
use crate::cli::{UsageError, value};
use crate::data::{
    Augment, Cache, Image, ImageData, ImageLoaderBuilder, Images, LazyImage, Loader, OnBadImage,
    PixelBatch, Rect, SampleRng,
};
use crate::train::Result;
use clap::Args;

use super::{Sizes, choice};

#[derive(Args)]
pub struct Source {
    /// An image folder, a table of labels, CIFAR or IDX files, or one of demo, cifar10, cifar100,
    /// mnist and fashion-mnist. Same as --path DATA
    #[arg(value_name = "DATA|demo", aliases = ["data", "data-dir", "data-path"])]
    pub path: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Label tables")]
pub struct TableOptions {
    /// The column of image paths or ids [default: detected]
    #[arg(long, value_name = "NAME")]
    pub image_column: Option<String>,
    /// The label column; repeat it for several 0/1 columns [default: detected]
    #[arg(long, value_name = "NAME")]
    pub label_column: Vec<String>,
    /// The column that says train, val or test [default: detected]
    #[arg(long, value_name = "NAME|none")]
    pub split_column: Option<String>,
    /// The column of groups, such as patient ids, that no split or fold may divide [default:
    /// detected by name]
    #[arg(long, value_name = "NAME|none")]
    pub group_column: Option<String>,
    /// Where the table's images are; may be repeated [default: the table's folder and below]
    #[arg(long, value_name = "DIR")]
    pub images: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Distributed")]
pub struct HostBatchOption {
    /// Use every GPU of each node and divide --batch-size among them, as PyTorch's ImageNet example
    /// does
    #[arg(long)]
    multiprocessing_distributed: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct LoaderOptions {
    /// Images per batch, on each replica
    #[arg(long, short, value_name = "N", default_value_t = 32, value_parser = value::count)]
    pub batch_size: usize,
    /// Data loading threads [default: the available cores]
    #[arg(long, short = 'j', alias = "num-workers", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=4096))]
    pub workers: Option<u16>,
    /// Cache decoded images in memory; auto does if they fit easily
    #[arg(long, value_name = "MODE", default_value = "auto")]
    #[arg(value_parser = choice::<Cache>(Cache::NAMES))]
    cache: Cache,
    /// Fail on an unreadable image, or skip it with a warning
    #[arg(long, value_name = "ACTION", default_value = "error")]
    #[arg(value_parser = choice::<OnBadImage>(OnBadImage::NAMES))]
    pub on_bad_image: OnBadImage,
}

impl LoaderOptions {
    pub fn evaluation(&self, images: &Images, input: &InputFormat) -> Result<Loader<PixelBatch>> {
        Ok(self.centre_cropped(images, input)?.build()?)
    }

    /// For images that are read once, which no cache would speed up.
    pub fn one_pass(&self, images: &Images, input: &InputFormat) -> Result<Loader<PixelBatch>> {
        Ok(self
            .centre_cropped(images, input)?
            .cache(Cache::None)
            .build()?)
    }

    fn centre_cropped(&self, images: &Images, input: &InputFormat) -> Result<ImageLoaderBuilder> {
        self.check_batch(images.len(), input)?;
        let loader = images.evaluation_loader(input.transforms().evaluation());
        Ok(self.configure(loader, input))
    }

    /// Likewise, for each whole image squeezed into the square. Bad images are passed over in
    /// silence, for a command that names them itself.
    pub fn uncropped(&self, images: &Images, input: &InputFormat) -> Result<Loader<PixelBatch>> {
        self.check_batch(images.len(), input)?;
        let (size, filter) = ([input.image_size; 2], input.interpolation);
        let loader = images.evaluation_loader(move |image: Image, _: &mut SampleRng| {
            let (left, top, width, height) = (0, 0, image.width(), image.height());
            LazyImage::from(&image).resized_crop(
                Rect {
                    left,
                    top,
                    width,
                    height,
                },
                size,
                filter,
            )
        });
        let loader = self.configure(loader, input).cache(Cache::None);
        Ok(loader
            .on_bad_image(OnBadImage::Skip)
            .on_warning(|_| ())
            .build()?)
    }

    /// Refuses a batch, drawn from that many `images`, whose activations no machine could hold.
    pub fn check_batch(&self, images: usize, input: &InputFormat) -> Result<(), UsageError> {
        let (count, side) = (self.batch_size.min(images), input.image_size);
        if count * side * side > 1 << 30 {
            let cause = format!("a batch of {count} at {side} px has more than a billion pixels");
            return Err(UsageError::new(cause).help("lower --batch-size"));
        }
        Ok(())
    }

    fn configure(&self, loader: ImageLoaderBuilder, input: &InputFormat) -> ImageLoaderBuilder {
        let loader = (loader.batch_size(self.batch_size))
            .cache(self.cache)
            .on_bad_image(self.on_bad_image)
            .decoding(input.decoding);
        match self.workers {
            Some(workers) => loader.workers(workers.into()),
            None => loader,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct AugmentOptions {
    /// The training augmentation [default: imagenet; cifar for images of 64 px or less]
    #[arg(long, value_name = "NAME", value_parser = choice::<Augment>(Augment::NAMES))]
    augment: Option<Augment>,
    /// Flip each image in every other epoch, instead of at random
    #[arg(long)]
    alternate_flips: bool,
    /// Mixup's alpha; 0 is off
    #[arg(long, value_name = "ALPHA", default_value_t = 0.0, value_parser = value::non_negative)]
    mixup: f64,
    /// CutMix's alpha; 0 is off
    #[arg(long, value_name = "ALPHA", default_value_t = 0.0, value_parser = value::non_negative)]
    cutmix: f64,
    /// Shuffle the training set each epoch
    #[arg(long, default_value_t = true)]
    shuffle: bool,
    /// Drop each epoch's last batch if it is incomplete
    #[arg(long)]
    pub drop_last: bool,
}

impl AugmentOptions {
    /// The loader of `images`, which are the training split of `data`.
    pub fn training(
        &self,
        loading: &LoaderOptions,
        data: &ImageData,
        images: &Images,
        (input, sizes): (&InputFormat, &Sizes),
    ) -> Result<Loader<PixelBatch>> {
        let at = |image_size: usize| InputFormat {
            image_size,
            resize: (image_size * input.resize / input.image_size).max(1),
            ..*input
        };
        loading.check_batch(images.len(), &at(sizes.last))?;
        let native_size = data.native_size();
        let augment = self.augment.unwrap_or(Augment::for_size(native_size));
        let transform = |side| {
            let transforms = at(side).transforms().flips(!self.alternate_flips);
            transforms.training(augment, native_size)
        };
        let mut loader = images.training_loader(transform(sizes.last));
        for &(side, end) in &sizes.earlier {
            loader = loader.until_epoch(end, transform(side));
        }
        Ok((loading.configure(loader, input))
            .alternate_flips(self.alternate_flips)
            .shuffle(self.shuffle)
            .drop_last(self.drop_last)
            .mixup(self.mixup)
            .cutmix(self.cutmix)
            .build()?)
    }
}

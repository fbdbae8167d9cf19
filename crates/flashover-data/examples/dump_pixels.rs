//! Decodes image files for `scripts/check_decoders.py`.
//!
//! `dump_pixels default|plain OUT` reads paths from standard input, one a line. It writes the Nth
//! file's pixels to `OUT/N.ppm`, and prints a line of JSON with its `Decoding` or its error.

use std::path::Path;
use std::{env, fs, io};

use flashover_data::{Decoding, Image, ValueRange};
use serde_json::json;

fn main() -> io::Result<()> {
    let [rules, out] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: dump_pixels default|plain OUT"));
    };
    for (number, path) in io::stdin().lines().enumerate() {
        let (path, mut decoding) = (path?, Decoding::PLAIN);
        if rules != "plain" {
            decoding = Decoding::default();
            decoding.value_range = ValueRange::of_file(&path);
        }
        match Image::open_with(&path, decoding) {
            Ok(image) => {
                let header = format!("P6 {} {} 255\n", image.width(), image.height());
                let file = [header.as_bytes(), image.pixels()].concat();
                fs::write(Path::new(out).join(format!("{number}.ppm")), file)?;
                println!("{}", json!(decoding));
            }
            Err(error) => println!("{}", json!({ "error": error.to_string() })),
        }
    }
    Ok(())
}

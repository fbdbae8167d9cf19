//! The record of a run's images, and resuming by it.
//!
//! Random bytes hardly ever name an image, so the input is also laid over a real record by XOR.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use flashover_data::{DataRecord, Division, ImageData, Split};

/// Images in classes and groups, of which some are copies, and their record.
static RUN: LazyLock<(ImageData, Vec<u8>)> = LazyLock::new(|| {
    let folder = flashover_fuzz::scratch();
    let mut table = String::from("image,label,patient,split\n");
    for image in 0..12 {
        let pixels = format!("P5 1 1 255\n{}", image % 9);
        fs::write(folder.join(format!("{image}.pgm")), pixels).unwrap();
        let split = if image < 10 { "train" } else { "val" };
        table += &format!("{image}.pgm,{},{},{split}\n", image % 2, image / 2);
    }
    fs::write(folder.join("labels.csv"), table).unwrap();
    let (data, none) = (ImageData::open(folder).unwrap(), DataRecord::default());
    let division = Division::new(&data, Split::Train, 0.4, &none).unwrap();
    (data, DataRecord::new(&division, &none).to_bytes())
});

fn read(bytes: &[u8], data: &ImageData) {
    let record = match DataRecord::from_bytes(bytes) {
        Ok(record) => record,
        Err(error) => return assert!(error.is_bad_input(), "{error}"),
    };
    let (division, _) = record.divide(data, data.classes()).unwrap();
    let resumed = DataRecord::new(&division, &record);
    let union = DataRecord::union([record.clone(), resumed.clone()]);
    for record in [record.without_labels(), record, resumed, union] {
        assert_eq!(DataRecord::from_bytes(&record.to_bytes()).unwrap(), record);
        let all = data.all().unwrap();
        let sorted = record.sort(&all).map(|images| images.len());
        assert_eq!(sorted.iter().sum::<usize>(), all.len());
        let _ = (record.conflicts(), record.leaks(), record.validation_id());
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (data, real) = &*RUN;
    read(input, data);
    let real = real.iter().chain(std::iter::repeat(&0));
    read(
        &Vec::from_iter(input.iter().zip(real).map(|(a, b)| a ^ b)),
        data,
    );
});

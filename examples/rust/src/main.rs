//! Prints the best class for the raw input tensor in a file: `MODEL=model.lite cargo run INPUT`

mod model;

use std::{env, error::Error, fs::File, io::Read};

fn read_scores(output: &model::Output) -> Result<Vec<f32>, String> {
    let dequantize = |value: i32| (value - output.zero_point) as f32 * output.scale;
    let parse_float = |x: &[u8]| f32::from_ne_bytes([x[0], x[1], x[2], x[3]]);
    match output.dtype {
        model::INT8 => Ok(output.data.iter().map(|&x| dequantize((x as i8).into())).collect()),
        model::UINT8 => Ok(output.data.iter().map(|&x| dequantize(x.into())).collect()),
        model::FLOAT32 => Ok(output.data.chunks_exact(4).map(parse_float).collect()),
        dtype => Err(format!("the output must be float32, int8 or uint8, got lite_dtype {dtype}")),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: classify INPUT")?;
    let mut predictor = model::Predictor::new()?;
    File::open(path)?.read_exact(predictor.get_input(0)?)?;
    predictor.run()?;
    let scores = read_scores(&predictor.get_output(0)?)?;
    let best = (0..scores.len()).fold(0, |best, x| if scores[x] > scores[best] { x } else { best });
    println!("{best} {:.4} {}", scores[best], model::get_label(best).unwrap_or_default());
    Ok(())
}

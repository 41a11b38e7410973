//! Compiles the model in $MODEL for $CPU, and links it.

use std::{env, path::Path, process::Command};

fn get_variable(name: &str, default: &str) -> String {
    println!("cargo:rerun-if-env-changed={name}");
    env::var(name).unwrap_or_else(|_| default.into())
}

fn main() {
    let model_path = get_variable("MODEL", "model.lite");
    let output_directory = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let status = Command::new(get_variable("LITE", "lite"))
        .args(["compile", &model_path, "--for", &get_variable("CPU", "host")])
        .args(["--name", "model", "-o"])
        .arg(Path::new(&output_directory).join("libmodel.a"))
        .status()
        .expect("cannot start lite");
    assert!(status.success(), "lite compile failed");
    println!("cargo:rerun-if-changed={model_path}");
    println!("cargo:rustc-link-search=native={output_directory}");
    println!("cargo:rustc-link-lib=static=model");
}

//! A safe wrapper of the model's exported symbols. The declarations follow the generated header.

use std::ffi::{c_void, CStr};
use std::os::raw::c_char;
use std::{mem, ptr, slice};

pub const FLOAT32: i32 = 0;
pub const INT8: i32 = 3;
pub const UINT8: i32 = 7;

/// `lite_tensor`
#[repr(C)]
struct RawTensor {
    name: *const c_char,
    data: *mut u8,
    byte_count: usize,
    dtype: i32,
    rank: u16,
    lod_level: u16,
    dims: [i64; 16],
    scale: f32,
    zero_point: i32,
    scale_count: usize,
    scales: *const f32,
    zero_points: *const i32,
    quantized_axis: i32,
}

extern "C" {
    fn model_create_predictor(options: *const c_void, predictor: *mut *mut c_void) -> i32;
    fn model_destroy_predictor(predictor: *mut c_void) -> i32;
    fn model_get_input(predictor: *mut c_void, index: usize, tensor: *mut RawTensor) -> i32;
    fn model_get_output(predictor: *mut c_void, index: usize, tensor: *mut RawTensor) -> i32;
    fn model_run(predictor: *mut c_void) -> i32;
    fn model_get_label(index: usize, label: *mut *const c_char) -> i32;
    fn model_get_error_message(predictor: *mut c_void) -> *const c_char;
    fn model_get_status_name(status: i32) -> *const c_char;
}

/// An output. It borrows its predictor, which therefore cannot run meanwhile.
pub struct Output<'a> {
    pub data: &'a [u8],
    pub dtype: i32,
    pub scale: f32,
    pub zero_point: i32,
}

pub struct Predictor(*mut c_void);

unsafe fn copy_text(text: *const c_char) -> String {
    CStr::from_ptr(text).to_string_lossy().into_owned()
}

pub fn get_label(index: usize) -> Option<String> {
    let mut label = ptr::null();
    unsafe { (model_get_label(index, &mut label) == 0).then(|| copy_text(label)) }
}

impl Predictor {
    pub fn new() -> Result<Self, String> {
        let mut handle = ptr::null_mut();
        match unsafe { model_create_predictor(ptr::null(), &mut handle) } {
            0 => Ok(Self(handle)),
            status => Err(unsafe { copy_text(model_get_status_name(status)) }),
        }
    }

    pub fn get_input(&mut self, index: usize) -> Result<&mut [u8], String> {
        let mut tensor: RawTensor = unsafe { mem::zeroed() };
        self.check_status(unsafe { model_get_input(self.0, index, &mut tensor) })?;
        Ok(unsafe { slice::from_raw_parts_mut(tensor.data, tensor.byte_count) })
    }

    pub fn run(&mut self) -> Result<(), String> {
        self.check_status(unsafe { model_run(self.0) })
    }

    pub fn get_output(&mut self, index: usize) -> Result<Output<'_>, String> {
        let mut tensor: RawTensor = unsafe { mem::zeroed() };
        self.check_status(unsafe { model_get_output(self.0, index, &mut tensor) })?;
        let data = match tensor.byte_count {
            0 => &[],
            byte_count => unsafe { slice::from_raw_parts(tensor.data, byte_count) },
        };
        Ok(Output { data, dtype: tensor.dtype, scale: tensor.scale, zero_point: tensor.zero_point })
    }

    fn check_status(&self, status: i32) -> Result<(), String> {
        match status {
            0 => Ok(()),
            _ => Err(unsafe { copy_text(model_get_error_message(self.0)) }),
        }
    }
}

impl Drop for Predictor {
    fn drop(&mut self) {
        unsafe { model_destroy_predictor(self.0) };
    }
}

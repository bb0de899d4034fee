"""Small files of each vendor's format, written from the formats' descriptions."""

import struct

import numpy as np

from tests.readers.checks import records


def merlin_readout(frame, bits, quad):
    if bits == 24:
        return b"".join(merlin_readout(half, 12, quad) for half in (frame >> 12, frame & 0xFFF))
    if quad:
        top, bottom = np.vsplit(frame, 2)
        (one, two), (three, four) = np.hsplit(top, 2), np.hsplit(bottom, 2)
        frame = np.hstack([four[::-1, ::-1], three[::-1, ::-1], two, one])
    if bits == 1:
        return np.packbits(frame.reshape(-1, 64)[:, ::-1].astype("u1")).tobytes()
    per_word = 8 if bits == 6 else 4
    return frame.reshape(-1, per_word)[:, ::-1].astype(f">u{8 // per_word}").tobytes()


def write_mib(path, frames, bits=12, *, raw=False, quad=False, first=1):
    height, width = frames.shape[1:]
    size = {1: 1, 6: 1, 12: 2, 24: 4}[bits]
    if raw and quad:
        height, width = height // 2, width * 2
    if raw and bits == 24:
        width *= 2
    length, chips, layout = (768, 4, "2x2,0F") if quad else (384, 1, "1x1,01")
    kind = "R64" if raw else f"U{8 * size:02}"
    with open(path, "wb") as stream:
        for number, frame in enumerate(frames, first):
            header = (
                f"MQ1,{number:06},{length:05},{chips:02},{width:04},{height:04},{kind},   {layout},"
                f"2020-01-02 03:04:05.678901,0.001000,0,0,0,{'2.000000E+1,' * 8}"
                f"MQ1A,2020-01-02T03:04:05.678901234Z,1000000ns,{bits},"
            )
            stream.write(header.encode().ljust(length, b"\0"))
            pixels = merlin_readout(frame, bits, quad) if raw else frame.astype(f">u{size}")
            stream.write(bytes(pixels))
    return path


def write_hdr(path, frames, per_trigger=1, more=""):
    text = (
        f"HDR,\t\nCounter Depth (number):\t12\nFrames in Acquisition (Number):\t{frames}\n"
        f"Frames per Trigger (Number):\t{per_trigger}\n{more}End\t"
    )
    path.write_text(text, newline="\r\n")
    return path


def write_empad(folder, scan):
    rows, columns = scan.shape[:2]
    name = f"scan_x{columns}_y{rows}.raw"
    (folder / name).write_bytes(records(scan.reshape(-1, 128, 128), footer=b"\xff" * 1024))
    (folder / "scan.xml").write_text(
        f'<root><raw_file filename="{name}"/><exposure_time>2</exposure_time>'
        f'<scan_parameters mode="acquire"><scan_resolution_x>{columns}</scan_resolution_x>'
        f"<scan_resolution_y>{rows}</scan_resolution_y></scan_parameters><iom_measurements>"
        "<full_scan_field_of_view><scale_factor>0.5</scale_factor><x>3e-9</x>"
        "</full_scan_field_of_view></iom_measurements></root>"
    )
    return folder / "scan.xml"


def write_blo(path, scan):
    rows, columns, side, _ = scan.shape
    start = 4096 + rows * columns
    fields = (258 + scan.itemsize - 1, 4096, start, 0, side, 0, columns, rows, 0, 2.0, 3.0, 200_000)
    header = struct.pack("<6sHIIIHHHHHddIHI", b"IMGBLO", *fields, 100, 1000).ljust(240, b"\0")
    header += b"Blo Bit Depth: 16 bits\r\n" * (scan.itemsize - 1)
    frames = records(scan.reshape(-1, side, side), b"\xaa\x55\0\0\0\0")
    path.write_bytes(header.ljust(start, b"\0") + frames)
    return path


def write_seq(path, frames, version=5, compression=0):
    count, height, width = frames.shape
    size, bits = frames[0].nbytes, 8 * frames.itemsize
    header = struct.pack("<I24sii512x", 0xFEED, "Norpix seq".encode("utf-16-le"), version, 1024)
    header += struct.pack("<9Id", width, height, bits, bits, size, 100, count, 0, size + 24, 50.0)
    header += struct.pack("<28xI", compression)
    start = 8192 if version >= 5 else 1024
    path.write_bytes(header.ljust(start, b"\0") + records(frames, footer=b"\xff" * 24))
    return path


def write_tvips(folder, frames, per_file):
    _, height, width = frames.shape
    fields = (256, 2, width, height, 8 * frames.itemsize, 0, 0, 1, 1, 15500, 200, 80, 64)
    for number, start in enumerate(range(0, len(frames), per_file)):
        header = b"" if number else struct.pack("<13I204x", *fields)
        body = records(frames[start : start + per_file], b"\1" * 64)
        (folder / f"run_{number:03}.tvips").write_bytes(header + body)
    return folder / "run_000.tvips"


def write_ser(path, frames, dimensions, sig_dims=2):
    """uint16 `frames` on a scan of `dimensions`, fastest first, which they may not fill."""
    planned = int(np.prod(dimensions))
    axes = b"".join(struct.pack("<IddiII6s", n, 0, 2e-9, 0, 0, 6, b"meters") for n in dimensions)
    table = 34 + len(axes)
    kind = 0x4122 if sig_dims == 2 else 0x4120
    fields = (0x220, kind, 0x4142, planned, len(frames), table, len(dimensions))
    element = struct.pack("<ddi", 0, 5e-9, 0) * sig_dims
    element += struct.pack(f"<H{sig_dims}I", 2, *frames.shape[:0:-1])
    size = len(element) + frames[0].nbytes
    offsets = table + 16 * planned + np.arange(planned, dtype="<i8") * (size + 24)
    stored = frames[:, ::-1] if sig_dims == 2 else frames
    tags = [
        struct.pack("<HHIdd", 0x4142, 0, 0, *divmod(i, dimensions[0])[::-1]) for i in range(planned)
    ]
    body = b"".join(element + f.tobytes() + tag for f, tag in zip(stored, tags, strict=False))
    tables = offsets.tobytes() + (offsets + size).tobytes()
    path.write_bytes(b"II\x97\1" + struct.pack("<HIIIIQI", *fields) + axes + tables + body)
    return path


def write_csr(folder, rows, nav_shape, sig_shape, index="<i4"):
    text = (
        f'[params]\nfiletype = "raw_csr"\nnav_shape = {[*nav_shape]}\nsig_shape = {[*sig_shape]}\n'
    )
    text += "[raw_csr]\n"
    columns = {"indptr": rows.indptr.astype(index), "indices": rows.indices.astype(index)}
    for name, values in (columns | {"data": rows.data}).items():
        values.tofile(folder / f"{name}.dat")
        text += f'{name}_file = "{name}.dat"\n{name}_dtype = "{values.dtype.str}"\n'
    (folder / "sparse.toml").write_text(text, newline="\r\n")
    return folder / "sparse.toml"

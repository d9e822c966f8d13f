"""What may befall a worker's `worker.state_dir` while no worker has it."""


def stores_in(folder):
    return sorted(each for each in folder.glob("g*") if each.is_dir())


def rotate(folder):
    """Each store gets the name of another."""
    stores = stores_in(folder)
    moved = [store.rename(store.with_name(f"moved-{store.name}")) for store in stores]
    for store, name in zip(moved, stores[1:] + stores[:1], strict=True):
        store.rename(name)


def _any_file(store, random):
    """Of those that hold rows, or say where they are."""
    patterns = ("*.sst", "*.log", "MANIFEST-*", "CURRENT")
    files = [each for p in patterns for each in sorted(store.glob(p)) if each.stat().st_size]
    return random.sample(files, min(1, len(files)))


def bit_flipped(store, random):
    for file in _any_file(store, random):
        content = bytearray(file.read_bytes())
        content[random.randrange(len(content))] ^= 1 << random.randrange(8)
        file.write_bytes(content)


def file_cut_short(store, random):
    for file in _any_file(store, random):
        content = file.read_bytes()
        file.write_bytes(content[: random.randrange(len(content))])


def file_lost(store, random):
    for file in _any_file(store, random):
        file.unlink()


DAMAGES = (bit_flipped, file_cut_short, file_lost)

//! A file put together from the blocks that its map names. Each backup's are in order, so each object is read once.

use std::io::{self, Read, SeekFrom};
use std::ops::Range;

use super::block_map::Run;
use super::files::Packing;
use crate::base::Map;
use crate::source::place::{Place, Stream};

pub(super) struct Blocks<'a> {
    /// The next is last.
    runs: Vec<Run>,
    packing: &'a Packing,
    /// By the run's reference.
    objects: Map<usize, Object>,
}

struct Object {
    place: Place,
    /// Of the last super block that is needed.
    end: u64,
    stream: Option<Box<dyn Stream>>,
    /// The super block at hand: where it is stored, and its content.
    stored: Range<u64>,
    unpacked: Vec<u8>,
}

impl<'a> Blocks<'a> {
    pub fn new(
        mut runs: Vec<Run>,
        packing: &'a Packing,
        place: impl Fn(usize, u64) -> Option<Place>,
    ) -> io::Result<Self> {
        runs.reverse();
        let mut objects = Map::default();
        for Run { reference, bundle, stored, .. } in &runs {
            if !objects.contains_key(reference) {
                let place =
                    place(*reference, *bundle).ok_or_else(|| io::Error::other("its map names an unknown backup"))?;
                objects.insert(
                    *reference,
                    Object { place, end: stored.end, stream: None, stored: 0..0, unpacked: Vec::new() },
                );
            }
        }
        Ok(Self { runs, packing, objects })
    }
}

impl Object {
    fn load(&mut self, stored: Range<u64>, packing: &Packing) -> io::Result<()> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            stream => stream.insert(self.place.open(stored.start..self.end)?),
        };
        stream.seek(SeekFrom::Start(stored.start))?;
        self.unpacked.clear();
        packing
            .unpack(stream.take(stored.end - stored.start), true)?
            .take(super::block_map::MAX_SUPER_BLOCK)
            .read_to_end(&mut self.unpacked)?;
        self.stream.take_if(|_| stored.end == self.end);
        self.stored = stored;
        Ok(())
    }
}

impl Read for Blocks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(Run { reference, stored, wanted, .. }) = self.runs.last_mut() else { return Ok(0) };
        let Some(object) = self.objects.get_mut(reference) else { return Ok(0) };
        if object.stored != *stored {
            object.load(stored.clone(), self.packing).map_err(|error| io::Error::other(object.place.failed(error)))?;
        }
        let cut = || io::Error::other(object.place.damaged("it is cut short"));
        let len = object.unpacked.get(wanted.start as usize..wanted.end as usize).ok_or_else(cut)?.read(buffer)?;
        wanted.start += len as u64;
        self.runs.pop_if(|run| run.wanted.is_empty());
        Ok(len)
    }
}

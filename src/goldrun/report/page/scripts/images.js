const HEATMAP_COLORS = [[255, 247, 224], [253, 187, 99], [227, 74, 51], [103, 0, 31]];

// Draw the bytes in the canvas's `data-levels`, as a heatmap if `data-channels` is 0.
function drawImage(canvas) {
  const levels = decodeBase64(canvas.dataset.levels), channels = Number(canvas.dataset.channels);
  const image = new ImageData(canvas.width, canvas.height);
  for (let pixel = 0; pixel < canvas.width * canvas.height; pixel++) {
    const position = (levels[pixel] / 255) * (HEATMAP_COLORS.length - 1);
    const stop = Math.min(Math.floor(position), HEATMAP_COLORS.length - 2), fraction = position - stop;
    for (let channel = 0; channel < 3; channel++) {
      image.data[pixel * 4 + channel] = channels
        ? levels[pixel * channels + (channel % channels)]
        : HEATMAP_COLORS[stop][channel] * (1 - fraction) + HEATMAP_COLORS[stop + 1][channel] * fraction;
    }
    image.data[pixel * 4 + 3] = channels || levels[pixel] ? 255 : 0;
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}
